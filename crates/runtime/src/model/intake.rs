//! Bounds the large answers that are read from units at once.
//!
//! The server counts an answer only once it is whole. Without this, any number could arrive
//! together for callers that will never read them.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::server::unsent;

const BUDGET: usize = 128 << 20;
/// So that one unit which stalls in the middle of an answer holds up no others.
const LARGEST_SHARE: usize = BUDGET / 4;
const SHARE_OF_UNKNOWN_LENGTH: usize = 4 << 20;

static READING: Semaphore = Semaphore::const_new(BUDGET);
static READING_APART: Semaphore = Semaphore::const_new(LARGEST_SHARE);

tokio::task_local! {
    static BUDGET_OF_CALL: &'static Semaphore;
}

/// Gives a shadow's answers room of their own, so that one which stalls holds up no caller's.
pub(super) fn apart<F: Future>(call: F) -> impl Future<Output = F::Output> {
    BUDGET_OF_CALL.scope(&READING_APART, call)
}

/// The reading of one answer.
#[derive(Default)]
pub(crate) struct Intake(Option<SemaphorePermit<'static>>);

impl Intake {
    /// Leaves a large answer with its sender until there is room for it.
    pub(crate) async fn admit(&mut self, read: usize, length: Option<usize>) {
        if self.0.is_none() && length.unwrap_or(read) >= unsent::LARGE {
            let share = length.unwrap_or(SHARE_OF_UNKNOWN_LENGTH).min(LARGEST_SHARE);
            self.0 = Box::pin(reserve(share)).await;
        }
    }
}

async fn reserve(share: usize) -> Option<SemaphorePermit<'static>> {
    let budget = BUDGET_OF_CALL.try_get().unwrap_or(&READING);
    // The semaphore is never closed.
    let permit = budget.acquire_many(share as u32).await.ok();
    unsent::room().await;
    permit
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn large_answers_take_turns_and_small_ones_never_wait() {
        let mut reading: [Intake; 4] = Default::default();
        for intake in &mut reading {
            intake.admit(0, Some(100 << 20)).await;
        }
        let admits = |read, length| Intake::default().admit(read, length).now_or_never().is_some();
        assert!(admits(0, Some(1000)) && admits(1000, None));
        assert!(!admits(0, Some(1 << 20)) && !admits(1 << 20, None));
        let mut shadow = Intake::default();
        assert!(apart(shadow.admit(0, Some(100 << 20))).now_or_never().is_some());
        drop(reading);
        Intake::default().admit(0, Some(1 << 20)).await;
    }
}
