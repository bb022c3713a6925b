//! A JetStream consumer. It pulls only what can be worked on at once, so no message waits here
//! while its deadline runs.

use std::future::pending;
use std::time::Duration;

use async_nats::{HeaderMap, HeaderValue, StatusCode, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::broker::{Broker, PATIENCE, Trouble};
use super::streams::{self, ACK_WAIT};
use crate::source::{Message, Receipt, Source};

const PULL_EXPIRY: Duration = Duration::from_secs(2);
/// A pull that is unanswered for this long has been lost.
const PULL_LOST: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(250);

/// The stream and the subject for dead letters.
type Grave<'a> = Option<(&'a str, &'a str)>;

pub(super) struct Durable<'a> {
    broker: &'a Broker,
    grave: Grave<'a>,
    pull_subject: String,
    inbox: String,
    arrivals: Subscriber,
    /// How many messages the last pull may yet bring, and until when.
    awaited: usize,
    deadline: Instant,
}

impl<'a> Durable<'a> {
    pub(super) async fn open(
        broker: &'a Broker,
        stream: &str,
        group: &str,
        grave: Grave<'a>,
    ) -> Result<Self, Trouble> {
        let inbox = broker.client.new_inbox();
        let arrivals = broker.client.subscribe(inbox.clone()).await;
        let arrivals = arrivals.map_err(|error| broker.silence(&inbox, error))?;
        let pull_subject =
            format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{}", streams::durable_name(group));
        Ok(Self {
            broker,
            grave,
            pull_subject,
            inbox,
            arrivals,
            awaited: 0,
            deadline: Instant::now(),
        })
    }

    async fn pull(&mut self, batch: usize) {
        let request = json!({"batch": batch, "expires": PULL_EXPIRY.as_nanos()}).to_string();
        let (subject, inbox) = (self.pull_subject.clone(), self.inbox.clone());
        // Pulls would pile up during an outage. The supervisor reports that, and a closed client.
        while !self.broker.is_connected() {
            sleep(PAUSE).await;
        }
        if self.broker.client.publish_with_reply(subject, inbox, request.into()).await.is_err() {
            return pending().await;
        }
        (self.awaited, self.deadline) = (batch, Instant::now() + PULL_LOST);
    }
}

impl<'a> Source for Durable<'a> {
    type Receipt = Held<'a>;

    async fn next(&mut self, room: usize) -> Message<Held<'a>> {
        if room == 0 {
            return pending().await;
        }
        loop {
            if self.awaited == 0 {
                self.pull(room).await;
            }
            match timeout_at(self.deadline, self.arrivals.next()).await {
                Ok(Some(message)) => match message.status {
                    None => {
                        self.awaited = self.awaited.saturating_sub(1);
                        if let Some(held) = Held::new(self.broker, self.grave, message) {
                            return held.into();
                        }
                    }
                    Some(StatusCode::TIMEOUT) => self.awaited = 0,
                    // The consumer is gone or moving, which the supervisor sees to.
                    Some(_) => self.deadline = Instant::now() + PAUSE,
                },
                Ok(None) => return pending().await,
                Err(_) => self.awaited = 0,
            }
        }
    }

    /// What is on its way comes again by itself, but only after its deadline.
    async fn close(mut self) -> Vec<Message<Held<'a>>> {
        let mut arrived = Vec::new();
        if let Ok(Ok(())) = timeout(PAUSE, self.arrivals.unsubscribe()).await {
            while let Some(message) = self.arrivals.next().await {
                arrived.extend(Held::new(self.broker, self.grave, message).map(Message::from));
            }
        }
        arrived
    }
}

pub(super) struct Held<'a> {
    broker: &'a Broker,
    grave: Grave<'a>,
    message: async_nats::Message,
    reply: String,
    origin: Origin,
}

impl<'a> Held<'a> {
    /// None for a notice of the server's.
    fn new(broker: &'a Broker, grave: Grave<'a>, message: async_nats::Message) -> Option<Self> {
        let reply = message.reply.as_ref()?.to_string();
        Some(Self { broker, grave, origin: Origin::of(&reply)?, reply, message })
    }

    /// Waits for the server's answer, so that nothing is left unsent when we exit.
    async fn say(&self, word: String) -> Result<(), String> {
        let said = self.broker.client.request(self.reply.clone(), Bytes::from(word));
        match timeout(PATIENCE, said).await {
            Ok(answer) => answer.map(drop).map_err(|error| error.to_string()),
            Err(_) => Err(format!("the broker did not answer within {PATIENCE:?}")),
        }
    }
}

impl<'a> From<Held<'a>> for Message<Held<'a>> {
    fn from(held: Held<'a>) -> Self {
        let (topic, body) = (held.message.subject.to_string(), held.message.payload.clone());
        Self { topic, body, receipt: Some(held) }
    }
}

impl Receipt for Held<'_> {
    const RENEWAL: Duration = Duration::from_secs(ACK_WAIT.as_secs() / 4);

    /// With the time, since a stream that is made again counts from 1 again.
    fn id(&self) -> String {
        let Origin { stream, sequence, stored_at, .. } = &self.origin;
        format!("{stream}-{sequence}-{stored_at}")
    }

    fn attempt(&self) -> u32 {
        self.origin.deliveries
    }

    fn can_bury(&self) -> bool {
        self.grave.is_some()
    }

    async fn extend(&self) -> Result<(), String> {
        self.say("+WPI".into()).await
    }

    async fn acknowledge(&self) -> Result<(), String> {
        self.say("+ACK".into()).await
    }

    async fn redeliver(&self, after: Duration) -> Result<(), String> {
        self.say(format!("-NAK {}", json!({"delay": after.as_nanos()}))).await
    }

    async fn bury(&self, function: &str, reason: &str) -> Result<(), String> {
        let (stream, topic) = self.grave.ok_or("no stream keeps the dead-letter subject")?;
        let mut headers = HeaderMap::new();
        for (name, values) in self.message.headers.iter().flat_map(HeaderMap::iter) {
            // These were orders to the first stream, which this one would act on.
            if !name.to_string().to_ascii_lowercase().starts_with("nats-") {
                values.iter().for_each(|value| headers.append(name.clone(), value.clone()));
            }
        }
        for (name, value) in [
            // If we die before we acknowledge, the stream drops the second copy.
            ("Nats-Msg-Id", format!("{}-{}", self.origin.consumer, self.id())),
            ("Candor-Event-Id", self.id()),
            ("Candor-Topic", self.message.subject.to_string()),
            ("Candor-Function", function.to_owned()),
            ("Candor-Attempts", self.attempt().to_string()),
            ("Candor-Error", reason.to_owned()),
        ] {
            headers.insert(name, HeaderValue::from_lossy(&value));
        }
        let stored =
            streams::store(self.broker, stream, topic, headers, self.message.payload.clone());
        stored.await.map_err(|trouble| trouble.evidence.join("; "))
    }
}

/// What a message's reply subject says of it.
#[derive(Debug, PartialEq)]
struct Origin {
    stream: String,
    consumer: String,
    deliveries: u32,
    sequence: u64,
    stored_at: u64,
}

impl Origin {
    fn of(reply: &str) -> Option<Self> {
        let words: Vec<_> = reply.strip_prefix("$JS.ACK.")?.split('.').collect();
        // The longer form starts with a domain and an account.
        let words = if words.len() > 7 { words.get(2..)? } else { &words };
        let [stream, consumer, deliveries, sequence, _, stored_at, ..] = *words else {
            return None;
        };
        Some(Self {
            stream: stream.to_owned(),
            consumer: consumer.to_owned(),
            deliveries: deliveries.parse().ok()?,
            sequence: sequence.parse().ok()?,
            stored_at: stored_at.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Origin;

    #[test]
    fn both_forms_of_a_reply_subject_are_read() {
        let short = Origin::of("$JS.ACK.S.c.3.41.50.1700.9").unwrap();
        assert_eq!((&*short.stream, short.deliveries, short.sequence), ("S", 3, 41));
        assert_eq!(Origin::of("$JS.ACK.hub.HASH.S.c.3.41.50.1700.9.x"), Some(short));
        assert_eq!(Origin::of("$JS.ACK.S.c"), None);
    }
}
