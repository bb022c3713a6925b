//! Lets a message have its function to itself.
//!
//! Calls share a worker, so a message that kills or hangs it fails its neighbours too. Only a
//! call that ran alone shows whose fault a failure is.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Semaphore, SemaphorePermit};

/// More calls than are ever under way.
const PLACES: u32 = 1 << 20;

/// By the function's URL, since `candor run` serves all of a function's triggers in one process.
static GATES: Mutex<BTreeMap<String, Weak<Gate>>> = Mutex::new(BTreeMap::new());

/// Admits the calls to one function, in the order in which they ask.
pub(crate) struct Gate {
    places: Semaphore,
    admitted: AtomicU64,
}

/// One call's admission.
pub(crate) struct Turn<'a> {
    gate: &'a Gate,
    number: u64,
    found_others: bool,
    _places: Option<SemaphorePermit<'a>>,
}

impl Gate {
    pub(crate) fn of(url: &str) -> Arc<Self> {
        let mut gates = GATES.lock().unwrap_or_else(PoisonError::into_inner);
        gates.retain(|_, gate| gate.strong_count() > 0);
        gates.get(url).and_then(Weak::upgrade).unwrap_or_else(|| {
            let gate =
                Arc::new(Self { places: Semaphore::new(PLACES as usize), admitted: 0.into() });
            gates.insert(url.to_owned(), Arc::downgrade(&gate));
            gate
        })
    }

    pub(crate) async fn enter(&self, alone: bool) -> Turn<'_> {
        // The semaphore is never closed.
        let places = self.places.acquire_many(if alone { PLACES } else { 1 }).await.ok();
        Turn {
            gate: self,
            number: self.admitted.fetch_add(1, Ordering::Relaxed) + 1,
            found_others: !alone && self.places.available_permits() + 1 < PLACES as usize,
            _places: places,
        }
    }
}

impl Turn<'_> {
    /// Whether another call may have been under way at any time during this one.
    pub(crate) fn was_shared(&self) -> bool {
        self.found_others || self.gate.admitted.load(Ordering::Relaxed) != self.number
    }
}
