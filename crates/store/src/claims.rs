//! Which entries some pod is installing now, so that the others can wait for it.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::ledger::Name;

#[derive(Default)]
pub(crate) struct Claims(Mutex<HashMap<Name, watch::Receiver<()>>>);

pub(crate) enum Turn {
    /// The claim lasts until this is dropped.
    Install {
        _claim: watch::Sender<()>,
    },
    Wait(watch::Receiver<()>),
}

impl Claims {
    pub(crate) fn take_turn(&self, name: Name) -> Turn {
        let mut claims = self.0.lock();
        claims.retain(|_, claim| claim.has_changed().is_ok());
        if let Some(claim) = claims.get(&name) {
            return Turn::Wait(claim.clone());
        }
        let (claim, waiters) = watch::channel(());
        claims.insert(name, waiters);
        Turn::Install { _claim: claim }
    }
}

impl Turn {
    /// Ends with the claim that it waits for. One's own ends only by being dropped.
    pub(crate) async fn over(self) {
        match self {
            Self::Install { .. } => std::future::pending().await,
            // Nothing is ever sent, so this returns when the sender is gone.
            Self::Wait(mut claim) => _ = claim.changed().await,
        }
    }
}
