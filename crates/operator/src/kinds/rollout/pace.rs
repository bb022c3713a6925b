//! How many pods each revision may have next, on the way to one revision having them all.

use candor_api::rollout::Limits;

use super::state::{Revision, active};

/// One move of a rolling update. Growing and shrinking each rest on observed pods alone, so either
/// is safe if the other's write is lost.
///
/// A `fallback` stands in for a target that has no available pod, and is the first to grow.
pub(super) fn shift(
    revisions: &mut [Revision],
    target: usize,
    fallback: Option<usize>,
    wanted: i32,
    limits: Limits,
) {
    let size: i64 = revisions.iter().map(|revision| i64::from(revision.size())).sum();
    let is_countable = revisions.iter().all(|revision| !revision.pods.lag);
    let grow = |revision: &mut Revision, count: i64| {
        let growth = if is_countable && revision.may_grow() { at_most(count, wanted) } else { 0 };
        revision.record.replicas = revision.record.replicas.saturating_add(growth);
    };
    let mut room = i64::from(wanted) + i64::from(limits.surge) - size;
    let mut most = wanted;
    if let Some(good) = fallback {
        let needed = wanted.saturating_sub(limits.unavailable).max(0);
        let mut lacking = i64::from(needed);
        for (place, other) in revisions.iter_mut().enumerate().filter(|it| it.0 != target) {
            if place != good {
                other.record.replicas = other.available();
            }
            lacking -= i64::from(other.record.replicas);
        }
        grow(&mut revisions[good], lacking.min(room));
        room -= lacking.max(0);
        most = wanted.min(wanted - needed + limits.surge);
    }

    let last_good = active(revisions);
    let growing = &mut revisions[target];
    let serving = growing.available().min(wanted);
    grow(growing, room);
    growing.record.replicas = growing.record.replicas.min(most);

    let mut others: Vec<_> = revisions.iter_mut().enumerate().collect();
    others.retain(|(place, _)| *place != target);
    others.sort_by_key(|(place, _)| Some(*place) == last_good);
    let needed = wanted.saturating_sub(limits.unavailable).saturating_sub(serving).max(0);
    let held: i64 = others.iter().map(|(_, other)| i64::from(other.record.replicas)).sum();
    let mut spare = held - i64::from(needed);
    // A ReplicationController deletes its unready pods first, so those cost nothing.
    for keeps_available in [true, false] {
        for (_, other) in &mut others {
            let kept = if keeps_available { other.available() } else { 0 };
            let cut = at_most(spare, other.record.replicas - kept);
            other.record.replicas -= cut;
            spare -= i64::from(cut);
        }
    }
}

/// Starts no pod of the target while one of another revision may still run.
pub(super) fn replace(revisions: &mut [Revision], target: usize, wanted: i32) {
    let mut places = revisions.iter().enumerate();
    let is_clear = places.all(|(place, other)| place == target || other.is_stopped());
    for (place, revision) in revisions.iter_mut().enumerate() {
        revision.record.replicas = match place == target {
            true if is_clear && revision.may_grow() => wanted,
            true => revision.record.replicas.min(wanted),
            false => 0,
        };
    }
}

pub(super) fn stop(revisions: &mut [Revision]) {
    revisions.iter_mut().for_each(|revision| revision.record.replicas = 0);
}

fn at_most(count: i64, most: i32) -> i32 {
    i32::try_from(count.max(0)).map_or(most, |count| count.min(most))
}
