//! One call of a function with one message.

use std::time::Duration;

use candor_api::causes;
use candor_api::messages::Recipient;
use candor_runtime::{Sender, event_headers};
use http::{HeaderValue, StatusCode};
use reqwest::{Client, redirect};

use crate::source::{Message, Receipt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The function enforces its own timeout, which starts only once it is awake.
const WAKING: Duration = Duration::from_secs(120);

pub(crate) struct Function<'a> {
    pub(crate) recipient: &'a Recipient,
    sender: Sender,
    client: Client,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    pub(crate) reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    /// The message was not sent.
    Unreachable,
    /// 503, which says that it is busy or cannot start, unless the handler itself chose that.
    Unavailable,
    Failed,
}

impl<'a> Function<'a> {
    pub(crate) fn new(recipient: &'a Recipient, sender: Sender) -> Result<Self, String> {
        // The call stays inside the cluster, and our image has no CA store to load.
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(recipient.timeout.saturating_add(WAKING))
            .build();
        Ok(Self { recipient, sender, client: client.map_err(|error| causes(&error))? })
    }

    pub(crate) async fn call(&self, message: &Message<impl Receipt>) -> Result<(), Failure> {
        let mut headers = event_headers(self.sender, &message.body);
        let id = message.receipt.as_ref().map(Receipt::id);
        for (name, text) in [("event-id", id.as_ref()), ("event-topic", Some(&message.topic))] {
            if let Some(Ok(value)) = text.map(HeaderValue::try_from) {
                headers.insert(name, value);
            }
        }
        let request = self.client.post(&self.recipient.url).headers(headers);
        let answered = async {
            let mut response = request.body(message.body.clone()).send().await?;
            // Read to its end, so that the connection is kept.
            while response.chunk().await?.is_some() {}
            Ok::<_, reqwest::Error>(response.status())
        };
        let (kind, reason) = match answered.await {
            Ok(status) if status.is_success() => return Ok(()),
            Ok(status @ StatusCode::SERVICE_UNAVAILABLE) => {
                (FailureKind::Unavailable, format!("it answered {status}"))
            }
            Ok(status) => (FailureKind::Failed, format!("it answered {status}")),
            Err(error) if error.is_connect() => (FailureKind::Unreachable, causes(&error)),
            Err(error) => (FailureKind::Failed, causes(&error)),
        };
        Err(Failure { kind, reason })
    }
}
