//! Keeps a model that writes to its folder as it loads from being reloaded without end.
//!
//! A file that changes during a load may be the user's, so the load is repeated, once. What
//! changes during the repeat too is the model's own output.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

#[derive(Default)]
pub(super) struct Loads {
    /// When the last load ended. It is absent while one is under way.
    ended: Option<Instant>,
    /// The last load was for nothing but what changed during the one before.
    is_repeat: bool,
    /// Since the last load began: a file that changed during it, and whether any other has.
    changed_meanwhile: Option<PathBuf>,
    was_saved: bool,
    outputs: BTreeSet<PathBuf>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Reload,
    /// For the load to end, or for another change.
    Wait,
    /// As `Wait`, and the user has not yet been told why.
    Explain,
}

impl Loads {
    pub(super) fn begin(&mut self) {
        let was_saved = std::mem::take(&mut self.was_saved);
        self.is_repeat = self.changed_meanwhile.take().is_some() && !was_saved;
        self.ended = None;
    }

    /// Gives a file for which the load must be repeated.
    pub(super) fn end(&mut self, at: Instant) -> Option<PathBuf> {
        self.ended = Some(at);
        self.changed_meanwhile.clone()
    }

    pub(super) fn judge(&mut self, file: &Path, at: Instant, may_be_output: bool) -> Verdict {
        if !may_be_output || self.ended.is_some_and(|ended| at > ended) {
            self.was_saved = true;
            return Verdict::Reload;
        }
        if self.is_repeat {
            let is_first = self.outputs.insert(file.to_owned()) && self.outputs.len() == 1;
            return if is_first { Verdict::Explain } else { Verdict::Wait };
        }
        if self.outputs.contains(file) {
            return Verdict::Wait;
        }
        self.changed_meanwhile = Some(file.to_owned());
        // Stopping a load could leave its file half written.
        if self.ended.is_some() { Verdict::Reload } else { Verdict::Wait }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_load_is_repeated_once_for_what_it_writes_and_always_for_a_save() {
        let (mut loads, now) = (Loads::default(), Instant::now());
        let mut load = |file: &str, saved_later: bool| {
            loads.begin();
            let verdict = loads.judge(file.as_ref(), now, true);
            let is_repeated = loads.end(now).is_some();
            if saved_later {
                let later = now + Duration::from_secs(1);
                assert_eq!(loads.judge(file.as_ref(), later, true), Verdict::Reload);
            }
            (verdict, is_repeated)
        };
        assert_eq!(load("a", false), (Verdict::Wait, true));
        assert_eq!(load("b", true), (Verdict::Explain, false));
        assert_eq!(load("b", true), (Verdict::Wait, false));
        assert_eq!(load("c", true), (Verdict::Wait, true));
        assert_eq!(load("c", false), (Verdict::Wait, true));
        assert_eq!(load("c", false), (Verdict::Wait, false));
    }
}
