//! Lets only a few workloads at a time move to a new Candor. One that fails keeps its turn, so a
//! bad upgrade stops by itself.

use std::collections::BTreeSet;

use crate::key::Key;

const AT_ONCE: usize = 3;

/// What a workload's latest revision has to do with the turns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Turn {
    #[default]
    Unneeded,
    Awaited,
    Held,
    /// Its first new pod is ready, and the turn ends when the rest are.
    Ending,
}

#[derive(Default)]
pub(crate) struct Upgrades {
    holders: BTreeSet<Key>,
    waiting: BTreeSet<Key>,
    /// A new leader gives no turn before it has looked at every workload, as any may hold one.
    unseen: Option<BTreeSet<Key>>,
}

impl Upgrades {
    pub(crate) fn take_turn(&mut self, workload: &Key) -> bool {
        let is_next = self.has_room() && self.waiting.is_empty();
        self.holders.contains(workload) || (is_next && self.holders.insert(workload.clone()))
    }

    /// `all` is asked for the workloads once, at the leader's first look.
    pub(crate) fn looked_at(&mut self, workload: &Key, all: impl FnOnce() -> BTreeSet<Key>) {
        self.unseen.get_or_insert_with(all).remove(workload);
    }

    pub(crate) fn note(&mut self, workload: &Key, turn: Turn, is_rolling: bool) {
        self.waiting.remove(workload);
        match turn {
            Turn::Held => drop(self.holders.insert(workload.clone())),
            Turn::Ending if is_rolling => {}
            Turn::Ending | Turn::Unneeded => drop(self.holders.remove(workload)),
            Turn::Awaited => drop(self.waiting.insert(workload.clone())),
        }
    }

    /// Gives a turn to the first that waits, which should be looked at again.
    pub(crate) fn next_in_line(&mut self) -> Option<Key> {
        let next = self.has_room().then(|| self.waiting.pop_first())??;
        self.holders.insert(next.clone());
        Some(next)
    }

    fn has_room(&self) -> bool {
        self.unseen.as_ref().is_some_and(BTreeSet::is_empty) && self.holders.len() < AT_ONCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::Resource;

    #[test]
    fn three_roll_at_once_and_a_turn_passes_on_only_when_a_rollout_has_ended() {
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| Resource::FUNCTION.key("ns", name));
        let mut upgrades = Upgrades::default();
        let all = || BTreeSet::from([a.clone(), b.clone()]);
        upgrades.looked_at(&b, all);
        assert!(!upgrades.take_turn(&b));
        upgrades.note(&a, Turn::Held, false);
        upgrades.looked_at(&a, all);
        assert_eq!([&b, &c, &d].map(|it| upgrades.take_turn(it)), [true, true, false]);
        upgrades.note(&d, Turn::Awaited, false);
        upgrades.note(&b, Turn::Ending, true);
        assert_eq!(upgrades.next_in_line(), None);
        upgrades.note(&b, Turn::Ending, false);
        assert!(!upgrades.take_turn(&b));
        assert_eq!(upgrades.next_in_line(), Some(d.clone()));
        assert!(upgrades.take_turn(&d));
    }
}
