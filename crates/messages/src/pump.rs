//! Takes one function's messages from a source, a bounded number at a time, and settles each.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use candor_runtime::Log;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::function::{Failure, FailureKind, Function};
use crate::isolation::Gate;
use crate::source::{Message, Receipt, Source};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A handler may answer 503 to one message for ever, which must not hold its place for ever.
const PATIENCE_WITH_503: Duration = Duration::from_secs(300);

pub(crate) struct Pump<'a> {
    pub(crate) function: Function<'a>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) concurrency: usize,
    pub(crate) max_attempts: u32,
    pub(crate) stop: watch::Receiver<bool>,
    pub(crate) log: &'a Log,
}

impl Pump<'_> {
    /// Once told to stop, it finishes what it has taken.
    pub(crate) async fn run(self, mut source: impl Source) {
        let mut calls = FuturesUnordered::new();
        loop {
            let room = self.concurrency.saturating_sub(calls.len());
            tokio::select! {
                biased;
                () = self.stopped() => break,
                Some(()) = calls.next() => {}
                message = source.next(room) => calls.push(self.deliver(message)),
            }
        }
        for message in source.close().await {
            if calls.len() >= self.concurrency {
                calls.next().await;
            }
            calls.push(self.deliver(message));
        }
        while calls.next().await.is_some() {}
    }

    async fn stopped(&self) {
        // With its sender gone, there is nobody to go on for.
        _ = self.stop.clone().wait_for(|is_stopping| *is_stopping).await;
    }

    async fn deliver<R: Receipt>(&self, message: Message<R>) {
        let Some(receipt) = &message.receipt else {
            if let Err(Failure { reason, .. }) = self.call(&message).await {
                self.warn(format!("a message on {} is dropped: {reason}", message.topic));
            }
            return;
        };
        let settled = tokio::select! {
            settled = async { self.settle(receipt, self.call(&message).await).await } => settled,
            never = self.keep(receipt) => match never {},
        };
        if let Err(error) = settled {
            self.warn(format!("the message {} may come again: {error}", receipt.id()));
        }
    }

    async fn keep<R: Receipt>(&self, receipt: &R) -> Infallible {
        loop {
            sleep(R::RENEWAL).await;
            if let Err(error) = receipt.extend().await {
                self.warn(format!("cannot keep the message {}: {error}", receipt.id()));
            }
        }
    }

    /// Waits out a function that is away, which is no fault of the message's. Nor is a neighbour
    /// that kills the worker, so only a call that ran alone can fail the last attempt.
    async fn call(&self, message: &Message<impl Receipt>) -> Result<(), Failure> {
        let (began, mut tries) = (Instant::now(), 0_u32);
        let receipt = message.receipt.as_ref();
        let is_last =
            receipt.is_some_and(|it| is_last(it.attempt(), self.max_attempts, it.can_bury()));
        // A first attempt has given no cause to hold up the others.
        let mut alone = is_last && receipt.is_some_and(|it| it.attempt() > 1);
        loop {
            let turn = tokio::select! {
                biased;
                turn = self.gate.enter(alone) => turn,
                () = self.stopped(), if receipt.is_some() => {
                    let reason = "the consumer stopped before its turn".to_owned();
                    return Err(Failure { kind: FailureKind::Unreachable, reason });
                }
            };
            let Err(failure) = self.function.call(message).await else { return Ok(()) };
            let was_shared = turn.was_shared();
            drop(turn);
            if !is_worth_waiting(failure.kind, receipt.is_some(), began.elapsed()) {
                if !(is_last && was_shared) {
                    return Err(failure);
                }
                alone = true;
                continue;
            }
            tries = tries.saturating_add(1);
            if tries.is_power_of_two() {
                self.warn(format!("a message waits for the function: {}", failure.reason));
            }
            tokio::select! {
                () = sleep((back_off(tries) / 4).min(LONGEST_PAUSE)) => {}
                () = self.stopped() => return Err(Failure { kind: FailureKind::Unreachable, ..failure }),
            }
        }
    }

    async fn settle(
        &self,
        receipt: &impl Receipt,
        outcome: Result<(), Failure>,
    ) -> Result<(), String> {
        let Err(Failure { kind, reason }) = outcome else { return receipt.acknowledge().await };
        if kind == FailureKind::Unreachable {
            return receipt.redeliver(Duration::ZERO).await;
        }
        let (id, attempt) = (receipt.id(), receipt.attempt());
        let mut news = format!("attempt {attempt} at the message {id} failed: {reason}");
        if attempt >= self.max_attempts {
            match receipt.bury(&self.function.recipient.name, &reason).await {
                Ok(()) => {
                    self.warn(format!("{news}; it is now a dead letter"));
                    return receipt.acknowledge().await;
                }
                Err(error) => news += &format!("; it cannot become a dead letter: {error}"),
            }
        }
        let delay = back_off(attempt);
        self.warn(format!("{news}; the next is in {delay:?}"));
        receipt.redeliver(delay).await
    }

    fn warn(&self, text: String) {
        self.log.warning(format!("function/{}: {text}", self.function.recipient.name));
    }
}

/// A message that cannot become a dead letter is retried without end. If it hangs, it must not
/// have the function to itself each time.
fn is_last(attempt: u32, max_attempts: u32, can_bury: bool) -> bool {
    attempt == max_attempts || (attempt > max_attempts && can_bury)
}

/// Without a receipt the promise is at most once, so only what was never sent may be sent again.
fn is_worth_waiting(failure: FailureKind, has_receipt: bool, waited: Duration) -> bool {
    match failure {
        FailureKind::Unreachable => true,
        FailureKind::Unavailable => has_receipt && waited < PATIENCE_WITH_503,
        FailureKind::Failed => false,
    }
}

fn back_off(attempt: u32) -> Duration {
    FIRST_DELAY.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1))).min(LONGEST_DELAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_minute() {
        let seconds = [1, 2, 3, 6, 7, u32::MAX].map(|attempt| back_off(attempt).as_secs());
        assert_eq!(seconds, [1, 2, 4, 32, 60, 60]);
    }

    #[test]
    fn a_message_that_may_have_run_is_resent_only_if_that_is_allowed() {
        for (failure, has_receipt, seconds, expected) in [
            (FailureKind::Unreachable, false, 9999, true),
            (FailureKind::Unavailable, false, 0, false),
            (FailureKind::Unavailable, true, 299, true),
            (FailureKind::Unavailable, true, 300, false),
            (FailureKind::Failed, true, 0, false),
        ] {
            let waits = is_worth_waiting(failure, has_receipt, Duration::from_secs(seconds));
            assert_eq!(waits, expected, "{failure:?} {has_receipt} {seconds}");
        }
    }
}
