//! A connection to NATS, whose every failure is a named cause.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, Request, ServerError};
use bytes::Bytes;
use candor_api::{Code, LastWords, causes};
use futures::StreamExt;
use serde_json::Value;
use tokio::time::timeout;

pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// A broker that has vanished without a word is given up after three of these.
const PING: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_millis(500);
const FIX_CREDENTIALS: &str = "name a Secret in spec.credentials-secret, with the keys `user` and `password`, or `token`, that the broker accepts";

pub(super) type Trouble = Box<LastWords>;

pub(super) fn trouble(code: Code, summary: String, evidence: String, fix: &str) -> Trouble {
    Box::new(LastWords { code, summary, evidence: vec![evidence], fix: fix.to_owned() })
}

pub(super) struct Broker {
    pub(super) client: Client,
    url: String,
    /// The first thing that the server would not permit. It fails no call, but sends a notice.
    denial: Arc<OnceLock<String>>,
}

impl Broker {
    pub(super) async fn connect(url: &str, credentials: Option<&Path>) -> Result<Self, Trouble> {
        // Before anything quotes it.
        if let Some(mistake) = candor_api::messages::url_mistake(url) {
            let (summary, fix) = ("the broker cannot be used", "write nats://HOST:PORT");
            return Err(trouble(Code::InvalidSpec, summary.into(), mistake.into(), fix));
        }
        let options = credentials.map_or(Ok(ConnectOptions::new()), options).map_err(|error| {
            let summary = "the broker's credentials cannot be used".to_owned();
            trouble(Code::ConfigMissing, summary, error, FIX_CREDENTIALS)
        })?;
        let denial = Arc::new(OnceLock::new());
        let noted = Arc::clone(&denial);
        let options = options
            .name("candor")
            .connection_timeout(PATIENCE)
            .request_timeout(Some(PATIENCE))
            .ping_interval(PING)
            .reconnect_delay_callback(|tries| if tries > 1 { RECONNECT } else { Duration::ZERO })
            .event_callback(move |event| {
                // A user of core NATS need not be allowed to ask about streams.
                if let Event::ServerError(ServerError::Other(text)) = event
                    && text.to_lowercase().contains("permissions violation")
                    && !text.contains(super::streams::NAMES)
                {
                    noted.get_or_init(|| text);
                }
                async {}
            });
        let servers: Vec<_> = url.split(',').map(str::trim).collect();
        let error = match options.connect(servers).await {
            Ok(client) => return Ok(Self { client, url: url.to_owned(), denial }),
            Err(error) => error,
        };
        let evidence = causes(&error);
        Err(match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                let summary = format!("the broker at {url} refuses the login");
                trouble(Code::BrokerRefused, summary, evidence, FIX_CREDENTIALS)
            }
            kind if kind == ConnectErrorKind::Tls
                || evidence.to_lowercase().contains("certificate") =>
            {
                let summary = format!("no TLS connection can be made to the broker at {url}");
                let fix = "check `ca.crt`, `tls.crt` and `tls.key` in the Secret of spec.credentials-secret";
                trouble(Code::BrokerRefused, summary, evidence, fix)
            }
            _ => {
                let summary = format!("the broker at {url} cannot be reached");
                trouble(
                    Code::BrokerUnreachable,
                    summary,
                    evidence,
                    Code::BrokerUnreachable.usual_fix(),
                )
            }
        })
    }

    pub(super) fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub(super) fn check_permissions(&self) -> Result<(), Trouble> {
        let Some(denial) = self.denial.get() else { return Ok(()) };
        Err(self.refusal("a subject", denial.clone(), "allow the NATS user that subject"))
    }

    pub(super) fn refusal(&self, what: &str, evidence: String, fix: &str) -> Trouble {
        let summary = format!("the broker at {} refuses {what}", self.url);
        trouble(Code::BrokerRefused, summary, evidence, fix)
    }

    /// What is forbidden goes unanswered too.
    pub(super) fn silence(&self, subject: &str, error: impl std::fmt::Display) -> Trouble {
        self.check_permissions().err().unwrap_or_else(|| {
            let summary = format!("the broker at {} does not answer", self.url);
            let fix = format!("check the broker, and that the NATS user may publish to {subject}");
            trouble(Code::BrokerUnreachable, summary, format!("{subject}: {error}"), &fix)
        })
    }

    /// A request to JetStream. Its answer may hold an `error`.
    pub(super) async fn ask(&self, subject: &str, request: Request) -> Result<Value, Trouble> {
        // The client's own timeout starts only once the request is queued.
        let answer = timeout(PATIENCE, self.client.send_request(subject.to_owned(), request)).await;
        let answer = answer
            .map_err(|_| self.silence(subject, "request timed out"))?
            .map_err(|error| self.silence(subject, error))?;
        serde_json::from_slice(&answer.payload).map_err(|error| self.silence(subject, error))
    }

    /// Returns once the server has read the message.
    pub(super) async fn publish(&self, topic: &str, body: Bytes) -> Result<(), Trouble> {
        let sent = self.client.publish(topic.to_owned(), body).await;
        sent.map_err(|error| self.refusal("the message", causes(&error), "send a smaller one"))?;
        // Core NATS confirms nothing, but it reads in order, so the echo of a later message will do.
        let inbox = self.client.new_inbox();
        let echo = async {
            let mut echoes = self.client.subscribe(inbox.clone()).await.ok()?;
            self.client.publish(inbox.clone(), Bytes::new()).await.ok()?;
            echoes.next().await
        };
        let echo = timeout(PATIENCE, echo).await.ok().flatten();
        match self.denial.get() {
            // The server has got as far as the echo.
            Some(denial) if denial.contains(&inbox) => Ok(()),
            None if echo.is_none() => Err(self.silence(topic, "the message was not confirmed")),
            _ => self.check_permissions(),
        }
    }
}

/// No error quotes what a file holds.
fn options(folder: &Path) -> Result<ConnectOptions, String> {
    let read = |key: &str| match std::fs::read_to_string(folder.join(key)) {
        // Editors and `echo` add these.
        Ok(text) => {
            Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("cannot read the key `{key}`: {error}")),
    };
    let file = |key: &str| Some(folder.join(key)).filter(|path| path.exists());
    let user = read("user")?.or(read("username")?);
    let mut options = match (user, read("password")?, read("token")?) {
        (Some(user), Some(password), None) => {
            ConnectOptions::with_user_and_password(user, password)
        }
        (None, None, Some(token)) => ConnectOptions::with_token(token),
        (None, None, None) if file("ca.crt").or(file("tls.crt")).is_some() => ConnectOptions::new(),
        _ => return Err("they must be `user` with `password`, or `token`, or certificates".into()),
    };
    if let Some(authority) = file("ca.crt") {
        options = options.add_root_certificates(authority);
    }
    match (file("tls.crt"), file("tls.key")) {
        (Some(certificate), Some(key)) => Ok(options.add_client_certificate(certificate, key)),
        (None, None) => Ok(options),
        _ => Err("`tls.crt` and `tls.key` go together".into()),
    }
}
