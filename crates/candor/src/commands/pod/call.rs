//! `candor pod call`: one firing of a cron trigger.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use candor_api::calls::TRIGGER_HEADER;
use candor_api::{Code, causes};
use candor_provision::diagnosis::{Cause, redact};
use candor_runtime::{Sender, event_headers};
use reqwest::header::HeaderValue;
use reqwest::{Certificate, Client, Method, Response, Url, redirect};
use tokio::time::{Instant, sleep};

use super::Fault;
use crate::output;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A new pod or Service is not reachable at once, and a run that fails is not repeated.
const UNREACHABLE_LIMIT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const MOST_REDIRECTS: usize = 20;
const FIX: &str = "run `candor why` and `candor logs` on the function";

#[derive(clap::Args)]
pub(super) struct Call {
    url: Url,

    /// How long to wait for the whole answer
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Duration,

    /// The trigger's name, under which the function's pod reports an error
    #[arg(long)]
    trigger: Option<HeaderValue>,

    /// JSON to send
    #[arg(long, env = "CANDOR_PAYLOAD", hide_env_values = true)]
    payload: Option<String>,
}

impl Call {
    pub(super) async fn run(self) -> Result<(), Fault> {
        let mut response = self.send().await.map_err(|error| self.unanswered(error))?;
        while let Some(piece) = response.chunk().await.map_err(|error| self.unanswered(error))? {
            output::relay_data(&piece);
        }
        let mut news = format!("{} answered {}", redact(self.url.as_str()), response.status());
        if response.url() != &self.url {
            // The rest of that address may hold a token.
            news +=
                &format!(" after a redirect to {}", response.url().origin().ascii_serialization());
        }
        if !response.status().is_success() {
            return Err(Fault::new(Code::ApplicationCrashed, news, FIX));
        }
        output::progress(news);
        Ok(())
    }

    async fn send(&self) -> reqwest::Result<Response> {
        let payload = self.payload.clone().unwrap_or_default();
        let method = if payload.is_empty() { Method::GET } else { Method::POST };
        // Our image has no CA store to load, and a redirect may lead out of the cluster.
        let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
        let was_redirected = Arc::new(AtomicBool::new(false));
        let noted = Arc::clone(&was_redirected);
        let redirects = redirect::Policy::custom(move |attempt| {
            noted.store(true, Relaxed);
            redirect::Policy::limited(MOST_REDIRECTS).redirect(attempt)
        });
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only(roots.flat_map(|der| Certificate::from_der(der)))
            .redirect(redirects)
            // An address on the way may hold a token.
            .referer(false)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(self.timeout)
            .build()?;
        let mut headers = event_headers(Sender::Cron, payload.as_bytes());
        if let Some(trigger) = &self.trigger {
            headers.insert(TRIGGER_HEADER, trigger.clone());
        }
        let deadline = Instant::now() + UNREACHABLE_LIMIT.min(self.timeout);
        loop {
            let request = client.request(method.clone(), self.url.clone()).headers(headers.clone());
            match request.body(payload.clone()).send().await {
                // The handler has not run, unless it was a redirect that could not be followed.
                Err(error)
                    if error.is_connect()
                        && !was_redirected.load(Relaxed)
                        && Instant::now() < deadline =>
                {
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    fn unanswered(&self, error: reqwest::Error) -> Fault {
        let reason = match (error.is_timeout(), error.is_connect()) {
            (true, true) => format!("no DNS answer or connection within {CONNECT_TIMEOUT:?}"),
            (true, false) => format!("no whole answer within {:?}", self.timeout),
            (false, _) => causes(&error.without_url()),
        };
        let is_dns = Cause::of_line(&reason) == Some(Cause::Dns);
        let code = if is_dns { Code::DnsFailing } else { Code::ApplicationCrashed };
        Fault::new(code, format!("cannot call {}: {reason}", redact(self.url.as_str())), FIX)
    }
}

fn parse_seconds(text: &str) -> Result<Duration, Box<dyn Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
