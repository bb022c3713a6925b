//! NATS: at least once where a JetStream stream stores the topic, and else at most once.

mod broker;
mod durable;
mod queue;
mod streams;

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use candor_api::messages::{Delivery, Subscription};
use candor_api::{Code, LastWords};
use candor_runtime::{Log, Sender};
use futures::FutureExt;
use futures::future::{join, join_all};
use tokio::sync::watch;
use tokio::time::sleep;

use self::broker::{Broker, Trouble};
use self::durable::Durable;
use self::queue::Queue;
use crate::State;
use crate::function::Function;
use crate::isolation::Gate;
use crate::pump::Pump;

/// How often the broker is asked whether anything has changed.
const CHECK: Duration = Duration::from_secs(3);
/// A refusal to subscribe comes as a separate notice, which this leaves time for.
const FIRST_CHECK: Duration = Duration::from_millis(100);

pub struct Consumer<'a> {
    pub subscription: &'a Subscription,
    /// A folder with a file for each key of the Secret, read again for every new connection.
    pub credentials: Option<&'a Path>,
    pub log: Log,
}

impl Consumer<'_> {
    /// Asks the broker what it can promise, and takes no message.
    pub async fn survey(&self) -> Result<Delivery, Box<LastWords>> {
        streams::survey(&self.connect().await?, self.subscription).await
    }

    /// Consumes through any trouble until `stop`, then finishes the calls under way.
    /// `tell` hears of each change of state.
    pub async fn run(&self, stop: impl Future<Output = ()>, mut tell: impl FnMut(&State)) {
        let (stop, mut last) = (stop.shared(), None);
        let mut tell = |state: State| {
            if last.as_ref() != Some(&state) {
                self.announce(&state);
                tell(last.insert(state));
            }
        };
        while stop.peek().is_none() {
            if let Err(trouble) = self.session(stop.clone(), &mut tell).await {
                tell(State::Troubled(*trouble));
                tokio::select! {
                    () = sleep(CHECK) => {}
                    () = stop.clone() => {}
                }
            }
        }
    }

    async fn connect(&self) -> Result<Broker, Trouble> {
        Broker::connect(&self.subscription.url, self.credentials).await
    }

    /// Consumes with one client and in one way, for as long as both will do.
    async fn session(
        &self,
        stop: impl Future<Output = ()>,
        tell: &mut impl FnMut(State),
    ) -> Result<(), Trouble> {
        let (subscription, mut stop) = (self.subscription, pin!(stop));
        let prepare = async {
            let broker = self.connect().await?;
            let delivery = streams::survey(&broker, subscription).await?;
            streams::ensure_durables(&broker, subscription, &delivery).await?;
            Ok::<_, Trouble>((broker, delivery))
        };
        let (broker, delivery) = tokio::select! {
            prepared = prepare => prepared?,
            () = &mut stop => return Ok(()),
        };
        let (halt, halted) = watch::channel(false);
        let mut pumps = Vec::new();
        for recipient in &subscription.recipients {
            let function = Function::new(recipient, Sender::Nats).map_err(|error| {
                let fix = "report this as a fault in Candor";
                broker::trouble(Code::ApplicationCrashed, "cannot set up HTTP".into(), error, fix)
            })?;
            let pump = Pump {
                function,
                gate: Gate::of(&recipient.url),
                concurrency: subscription.concurrency as usize,
                max_attempts: subscription.max_attempts,
                stop: halted.clone(),
                log: &self.log,
            };
            pumps.push(match &delivery {
                Delivery::AtLeastOnce { stream, dead_letter_stream, .. } => {
                    let grave = dead_letter_stream.as_deref();
                    let grave = grave.map(|stream| (stream, &*subscription.dead_letter_topic));
                    let source = Durable::open(&broker, stream, &recipient.group, grave).await?;
                    pump.run(source).left_future()
                }
                _ => {
                    let (topic, group) = (&subscription.topic, &recipient.group);
                    pump.run(Queue::open(&broker, topic, group, &self.log).await?).right_future()
                }
            });
        }
        let supervised = async {
            let outcome = tokio::select! {
                outcome = self.supervise(&broker, &delivery, tell) => outcome,
                () = stop => Ok(()),
            };
            // The calls under way may take long, and the cause should not wait for them.
            if let Err(trouble) = &outcome {
                tell(State::Troubled(LastWords::clone(trouble)));
            }
            halt.send_replace(true);
            outcome
        };
        let (outcome, _) = join(supervised, join_all(pumps)).await;
        outcome
    }

    /// Reports on the broker, and returns when a new session is needed. The client reconnects by
    /// itself, so an outage needs none, and the calls under way can still be acknowledged.
    async fn supervise(
        &self,
        broker: &Broker,
        delivery: &Delivery,
        tell: &mut impl FnMut(State),
    ) -> Result<(), Trouble> {
        let (mut pause, mut was_left_behind) = (FIRST_CHECK, false);
        loop {
            sleep(std::mem::replace(&mut pause, CHECK)).await;
            if !broker.is_connected() {
                // The client does not say why it cannot get back in, and a new one does.
                match self.connect().await {
                    Err(trouble) => tell(State::Troubled(*trouble)),
                    // Only the new one has the present credentials.
                    Ok(_) if was_left_behind => return Ok(()),
                    Ok(_) => was_left_behind = true,
                }
                continue;
            }
            was_left_behind = false;
            let checked = match streams::survey(broker, self.subscription).await {
                Ok(found) if found != *delivery => return Ok(()),
                Ok(_) => streams::ensure_durables(broker, self.subscription, delivery).await,
                Err(trouble) => Err(trouble),
            };
            broker.check_permissions()?;
            tell(match checked {
                Ok(()) => State::Consuming(delivery.clone()),
                Err(trouble) => State::Troubled(*trouble),
            });
        }
    }

    fn announce(&self, state: &State) {
        match state {
            State::Consuming(delivery) => {
                self.log.progress(format!("delivering {} {delivery}", self.subscription.topic));
                delivery.warnings(self.subscription).iter().for_each(|it| self.log.warning(it));
            }
            State::Troubled(LastWords { code, summary, evidence, fix }) => {
                let evidence = evidence.join("; ");
                self.log.warning(format!("[{code}] {summary}: {evidence}; fix: {fix}"));
            }
        }
    }
}

/// Publishes one message. It gives the stream that confirmed storing it, if one has the subject.
pub async fn publish(
    url: &str,
    credentials: Option<&Path>,
    topic: &str,
    body: Vec<u8>,
) -> Result<Option<String>, Box<LastWords>> {
    let broker = Broker::connect(url, credentials).await?;
    let stream = streams::storing(&broker, topic).await?.pop();
    match &stream {
        Some(stream) => {
            streams::store(&broker, stream, topic, Default::default(), body.into()).await?
        }
        None => broker.publish(topic, body.into()).await?,
    }
    Ok(stream)
}
