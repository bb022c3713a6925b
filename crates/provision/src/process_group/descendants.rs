//! Finds the descendants that have left a process group, as daemons and browsers do.
//!
//! This reads Linux's `/proc`, and finds nothing elsewhere.

use std::collections::BTreeSet;
use std::fs;

#[derive(Debug, PartialEq)]
pub(super) struct Process {
    id: i32,
    parent: i32,
    group: i32,
    /// In clock ticks since the boot.
    started: u64,
}

impl Process {
    pub(super) fn read(id: i32) -> Option<Self> {
        Self::parse(id, &String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat")).ok()?))
    }

    fn parse(id: i32, stat: &str) -> Option<Self> {
        // The program's name comes before these fields, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        Some(Self {
            id,
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }

    fn has_variable(&self, variable: &str) -> bool {
        fs::read(format!("/proc/{}/environ", self.id))
            .is_ok_and(|all| all.split(|byte| *byte == 0).any(|own| own == variable.as_bytes()))
    }
}

/// The processes outside the group of `first` that descend from one of its members, or that have
/// inherited the `mark`. The mark finds those whose parent has ended.
pub(super) fn outside(first: &Process, mark: &str) -> BTreeSet<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let younger: Vec<_> = entries
        .filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?))
        .filter(|process| process.started >= first.started)
        .collect();
    let is_member = |process: &Process| process.group == first.group;
    let mut found = with_descendants(&younger, |it| is_member(it) || it.has_variable(mark));
    younger.iter().filter(|it| is_member(it)).for_each(|member| _ = found.remove(&member.id));
    found
}

fn with_descendants(all: &[Process], is_root: impl Fn(&Process) -> bool) -> BTreeSet<i32> {
    let mut waiting: Vec<_> = all.iter().filter(|it| is_root(it)).map(|root| root.id).collect();
    let mut found = BTreeSet::new();
    while let Some(id) = waiting.pop() {
        if found.insert(id) {
            waiting.extend(all.iter().filter(|it| it.parent == id).map(|child| child.id));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let stat = "7 (a) S 1 1) S 5 6 6 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 900 0 0";
        let expected = Process { id: 7, parent: 5, group: 6, started: 900 };
        assert_eq!(Process::parse(7, stat), Some(expected));
    }
}
