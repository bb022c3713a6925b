//! Which entries there are, and which must go to make room.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::refusal::Refusal;

/// What the smallest entry counts as, which bounds their number and so our memory.
const LEAST_CHARGE: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    pub(crate) namespace: String,
    pub(crate) id: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) name: Name,
    pub(crate) size: u64,
    pub(crate) digest: String,
}

impl Entry {
    fn charge(&self) -> u64 {
        self.size.max(LEAST_CHARGE)
    }
}

struct Row {
    entry: Entry,
    /// By the ledger's clock. None while the entry is still arriving.
    last_used: Option<u64>,
}

pub(crate) struct Ledger {
    capacity: u64,
    rows: HashMap<Name, Row>,
    clock: u64,
}

/// What one namespace holds.
#[derive(Default)]
struct Share<'a> {
    bytes: u64,
    arriving_bytes: u64,
    /// The least recently used is last.
    complete: Vec<&'a Entry>,
}

impl Ledger {
    pub(crate) fn new(capacity: u64) -> Self {
        Self { capacity, rows: HashMap::new(), clock: 0 }
    }

    pub(crate) fn entry_limit(&self) -> u64 {
        self.capacity / 4
    }

    pub(crate) fn charged_bytes(&self) -> u64 {
        self.rows.values().map(|row| row.entry.charge()).sum()
    }

    /// A complete entry, which this counts as a use of.
    pub(crate) fn get(&mut self, name: &Name) -> Option<Entry> {
        let entry = self.rows.get(name).filter(|row| row.last_used.is_some())?.entry.clone();
        self.complete(name);
        Some(entry)
    }

    /// Takes the name and the room for an entry that is about to arrive. Returns those it evicts.
    pub(crate) fn reserve(&mut self, entry: Entry) -> Result<Vec<Entry>, Refusal> {
        if entry.size > self.entry_limit() {
            return Err(Refusal::TooLarge(self.entry_limit()));
        }
        if self.rows.contains_key(&entry.name) {
            return Err(Refusal::Exists);
        }
        let evicted = self.room_for(&entry).ok_or(Refusal::Full)?;
        evicted.iter().for_each(|entry| self.remove(entry));
        self.rows.insert(entry.name.clone(), Row { entry, last_used: None });
        Ok(evicted)
    }

    pub(crate) fn complete(&mut self, name: &Name) {
        self.clock += 1;
        if let Some(row) = self.rows.get_mut(name) {
            row.last_used = Some(self.clock);
        }
    }

    /// Forgets this very entry, and not a later one of its name.
    pub(crate) fn remove(&mut self, entry: &Entry) {
        if self.rows.get(&entry.name).is_some_and(|row| row.entry == *entry) {
            self.rows.remove(&entry.name);
        }
    }

    /// The namespace that holds the most gives up its least recently used entry, again and again.
    /// So none ever loses an entry to a namespace that holds more than it does.
    fn room_for(&self, new: &Entry) -> Option<Vec<Entry>> {
        let (mut shares, own) = (self.shares(), new.name.namespace.as_str());
        let share = shares.entry(own).or_default();
        share.bytes += new.charge();
        // What is arriving cannot be evicted, so stalled uploads must not take all the room.
        if share.arriving_bytes + new.charge() > self.capacity / 2 {
            return None;
        }
        let mut total = self.charged_bytes() + new.charge();
        let mut evicted = Vec::new();
        while total > self.capacity {
            let least = shares.get(own)?.bytes;
            let can_give =
                |share: &&mut Share<'_>| share.bytes >= least && !share.complete.is_empty();
            let largest = shares.values_mut().filter(can_give).max_by_key(|share| share.bytes)?;
            let entry = largest.complete.pop()?;
            largest.bytes -= entry.charge();
            total -= entry.charge();
            evicted.push(entry.clone());
        }
        Some(evicted)
    }

    fn shares(&self) -> BTreeMap<&str, Share<'_>> {
        let mut rows: Vec<_> = self.rows.values().collect();
        rows.sort_by_key(|row| Reverse(row.last_used));
        let mut shares = BTreeMap::<_, Share<'_>>::new();
        for Row { entry, last_used } in rows {
            let share = shares.entry(entry.name.namespace.as_str()).or_default();
            share.bytes += entry.charge();
            match last_used {
                Some(_) => share.complete.push(entry),
                None => share.arriving_bytes += entry.charge(),
            }
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn entry(namespace: &str, id: impl ToString, mebibytes: u64) -> Entry {
        let name = Name { namespace: namespace.into(), id: id.to_string() };
        Entry { name, size: mebibytes << 20, digest: String::new() }
    }

    fn add(ledger: &mut Ledger, entry: &Entry) -> Vec<Entry> {
        let evicted = ledger.reserve(entry.clone()).unwrap();
        ledger.complete(&entry.name);
        evicted
    }

    #[test]
    fn a_busy_namespace_evicts_its_own_least_recently_used() {
        let mut ledger = Ledger::new(8 << 20);
        let quiet = entry("quiet", 0, 2);
        let busy: Vec<_> = (0..20).map(|id| entry("busy", id, 2)).collect();
        for each in [&quiet, &busy[0], &busy[1], &busy[2]] {
            assert_eq!(add(&mut ledger, each), []);
        }
        ledger.get(&busy[0].name).unwrap();
        assert_eq!(add(&mut ledger, &busy[3]), busy[1..2]);
        busy[4..].iter().for_each(|each| drop(add(&mut ledger, each)));
        assert_eq!(ledger.get(&quiet.name), Some(quiet));
        assert_eq!(add(&mut ledger, &entry("new", 0, 0)), busy[17..18]);
    }

    #[test]
    fn what_is_arriving_holds_its_name_and_at_most_half_the_room() {
        let mut ledger = Ledger::new(8 << 20);
        let first = entry("slow", 0, 2);
        ledger.reserve(first.clone()).unwrap();
        assert_eq!(ledger.get(&first.name), None);
        assert!(matches!(ledger.reserve(first), Err(Refusal::Exists)));
        assert!(matches!(ledger.reserve(entry("slow", 1, 3)), Err(Refusal::TooLarge(_))));
        ledger.reserve(entry("slow", 1, 2)).unwrap();
        assert!(matches!(ledger.reserve(entry("slow", 2, 0)), Err(Refusal::Full)));
        ledger.reserve(entry("other", 0, 2)).unwrap();
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn the_cap_holds_and_nobody_loses_to_a_larger_namespace(
            uploads in prop::collection::vec(("[a-d]", 0..=8_u64, prop::bool::weighted(0.9)), 0..80),
        ) {
            let mut ledger = Ledger::new(32 << 20);
            let held = |ledger: &Ledger, namespace: &str| {
                ledger.shares().get(namespace).map_or(0, |share| share.bytes)
            };
            for (id, (namespace, size, completes)) in uploads.into_iter().enumerate() {
                let new = entry(&namespace, id, size);
                let before = ["a", "b", "c", "d"].map(|each| (each, held(&ledger, each)));
                if ledger.reserve(new.clone()).is_ok() && completes {
                    ledger.complete(&new.name);
                }
                prop_assert!(ledger.charged_bytes() <= 32 << 20);
                for (other, had) in before {
                    let has_lost = other != namespace && held(&ledger, other) < had;
                    prop_assert!(!has_lost || had >= held(&ledger, &namespace));
                }
            }
        }
    }
}
