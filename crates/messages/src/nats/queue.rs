//! A queue group on core NATS. The server sends at its own pace, so what outruns the function
//! waits here, up to a limit.

use std::collections::VecDeque;
use std::future::pending;

use async_nats::Subscriber;
use bytes::Bytes;
use candor_runtime::Log;
use futures::StreamExt;
use tokio::time::timeout;

use super::broker::{Broker, PATIENCE, Trouble};
use super::durable::Held;
use crate::source::{Message, Source};

const MOST_BYTES: usize = 32 << 20;
/// What holding a message costs beyond its text.
const OVERHEAD: usize = 128;

pub(super) struct Queue<'a> {
    arrivals: Subscriber,
    waiting: VecDeque<Message<Held<'a>>>,
    bytes: usize,
    dropped: u64,
    log: &'a Log,
}

impl<'a> Queue<'a> {
    pub(super) async fn open(
        broker: &Broker,
        topic: &str,
        group: &str,
        log: &'a Log,
    ) -> Result<Self, Trouble> {
        let arrivals = broker.client.queue_subscribe(topic.to_owned(), group.to_owned()).await;
        let arrivals = arrivals.map_err(|error| broker.silence(topic, error))?;
        Ok(Self { arrivals, waiting: VecDeque::new(), bytes: 0, dropped: 0, log })
    }

    fn admit(&mut self, arrived: &async_nats::Message) {
        // A copy, since a slice would keep the whole of the connection's buffer alive.
        let body = Bytes::copy_from_slice(&arrived.payload);
        let message = Message { topic: arrived.subject.to_string(), body, receipt: None };
        if self.waiting.is_empty() || self.bytes + weight(&message) <= MOST_BYTES {
            self.bytes += weight(&message);
            return self.waiting.push_back(message);
        }
        self.dropped += 1;
        if self.dropped.is_power_of_two() {
            self.log.warning(format!(
                "messages come faster than the function takes them, and {} are dropped so far; raise spec.concurrency, or store the topic in a stream",
                self.dropped
            ));
        }
    }
}

fn weight(message: &Message<Held<'_>>) -> usize {
    message.topic.len() + message.body.len() + OVERHEAD
}

impl<'a> Source for Queue<'a> {
    type Receipt = Held<'a>;

    async fn next(&mut self, room: usize) -> Message<Held<'a>> {
        loop {
            if room > 0
                && let Some(message) = self.waiting.pop_front()
            {
                self.bytes -= weight(&message);
                return message;
            }
            match self.arrivals.next().await {
                Some(arrived) => self.admit(&arrived),
                // The client is closed, which the supervisor sees to.
                None => return pending().await,
            }
        }
    }

    async fn close(mut self) -> Vec<Message<Held<'a>>> {
        if let Ok(Ok(())) = timeout(PATIENCE, self.arrivals.unsubscribe()).await {
            while let Some(arrived) = self.arrivals.next().await {
                self.admit(&arrived);
            }
        }
        self.waiting.into()
    }
}
