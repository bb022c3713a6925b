//! Which parent to look at next. One is never looked at twice at once, and bursts of news coalesce.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::key::{Key, Resource};

/// How many objects of one kind are looked at at once. A kind whose requests hang uses up only its own share.
const CONCURRENCY: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// When to look at a parent again, news aside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    OnNews,
    After(Duration),
    /// Something failed. The pause grows while it keeps failing.
    Retry,
}

#[derive(Default)]
pub(crate) struct Queue {
    /// Due, and not being looked at.
    order: BTreeMap<Resource, VecDeque<Key>>,
    due: BTreeSet<Key>,
    running: BTreeSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: BTreeMap<Key, Instant>,
    retry_pause: BTreeMap<Key, Duration>,
}

impl Queue {
    pub(crate) fn wake(&mut self, key: Key) {
        if self.due.insert(key.clone()) && !self.running.contains(&key) {
            self.order.entry(key.resource).or_default().push_back(key);
        }
    }

    pub(crate) fn start_next(&mut self, now: Instant) -> Option<Key> {
        while self.next_timer().is_some_and(|time| time <= now) {
            let (_, key) = self.timers.pop_first()?;
            self.wake(key);
        }
        let has_room = |kind: Resource| {
            self.running.iter().filter(|key| key.resource == kind).count() < CONCURRENCY
        };
        let mut kinds = self.order.iter_mut().filter(|(kind, _)| has_room(**kind));
        let key = kinds.find_map(|(_, keys)| keys.pop_front())?;
        self.due.remove(&key);
        if let Some(time) = self.timer_of.remove(&key) {
            self.timers.remove(&(time, key.clone()));
        }
        self.running.insert(key.clone());
        Some(key)
    }

    pub(crate) fn finish(&mut self, key: Key, next: Next, now: Instant) {
        self.running.remove(&key);
        let last_pause = self.retry_pause.remove(&key);
        let pause = match next {
            Next::OnNews => None,
            Next::After(pause) => Some(pause),
            Next::Retry => {
                let pause = last_pause.map_or(FIRST_RETRY, |last| (last * 2).min(LONGEST_RETRY));
                self.retry_pause.insert(key.clone(), pause);
                Some(pause)
            }
        };
        if self.due.contains(&key) {
            self.order.entry(key.resource).or_default().push_back(key);
        } else if let Some(pause) = pause {
            self.timer_of.insert(key.clone(), now + pause);
            self.timers.insert((now + pause, key));
        }
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub(crate) fn waiting(&self) -> usize {
        self.order.values().map(VecDeque::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_whose_looks_never_end_leaves_room_for_the_others() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        (0..100).for_each(|name| queue.wake(Resource::FUNCTION.key("ns", &name.to_string())));
        assert_eq!(std::iter::from_fn(|| queue.start_next(now)).count(), CONCURRENCY);
        let stream = Resource::IMAGE_STREAM.key("ns", "s");
        queue.wake(stream.clone());
        assert_eq!(queue.start_next(now), Some(stream));
    }

    #[test]
    fn news_during_a_look_gives_exactly_one_more() {
        let (mut queue, key, now) =
            (Queue::default(), Resource::FUNCTION.key("ns", "f"), Instant::now());
        queue.wake(key.clone());
        assert_eq!(queue.start_next(now), Some(key.clone()));
        queue.wake(key.clone());
        queue.wake(key.clone());
        assert_eq!(queue.start_next(now), None);
        queue.finish(key.clone(), Next::OnNews, now);
        assert_eq!([queue.start_next(now), queue.start_next(now)], [Some(key), None]);
    }

    #[test]
    fn retries_slow_down_to_a_bound_and_success_resets_them() {
        let (mut queue, key, mut now) =
            (Queue::default(), Resource::FUNCTION.key("ns", "f"), Instant::now());
        queue.wake(key.clone());
        let outcomes =
            [[Next::Retry; 8].as_slice(), &[Next::After(Duration::ZERO), Next::Retry]].concat();
        let pauses: Vec<_> = outcomes
            .into_iter()
            .map(|next| {
                assert_eq!(queue.start_next(now), Some(key.clone()));
                queue.finish(key.clone(), next, now);
                let before = std::mem::replace(&mut now, queue.next_timer().unwrap());
                (now - before).as_millis()
            })
            .collect();
        assert_eq!(pauses, [200, 400, 800, 1600, 3200, 6400, 10_000, 10_000, 0, 200]);
    }
}
