//! The headers with which Kubeless's clients describe an event.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;

/// Who calls a function.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Sender {
    Cron,
    CommandLine,
    Nats,
}

/// The headers for a new event with this body.
pub fn event_headers(sender: Sender, body: &[u8]) -> HeaderMap {
    const JSON: &str = "application/json";
    let guessed = || match serde_json::from_slice::<serde_json::Map<_, _>>(body) {
        Ok(_) => JSON,
        Err(_) => "application/x-www-form-urlencoded",
    };
    let (namespace, content_type) = match sender {
        Sender::Cron => ("cronjobtrigger.kubeless.io", JSON),
        Sender::CommandLine => ("cli.kubeless.io", guessed()),
        Sender::Nats => ("natstriggers.kubeless.io", guessed()),
    };
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert("event-type", HeaderValue::from_static(content_type));
    headers.insert("event-namespace", HeaderValue::from_static(namespace));
    let (id, time) = (uuid::Uuid::new_v4().to_string(), format!("{:.0}", Timestamp::now()));
    for (name, text) in [("event-id", id), ("event-time", time)] {
        if let Ok(value) = HeaderValue::try_from(text) {
            headers.insert(name, value);
        }
    }
    headers
}
