//! Child processes that cannot outlive us.

mod descendants;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::process::Stdio;
use std::sync::OnceLock;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, waitpgid, waitpid,
};
use tokio::process::{Child, Command};

use self::descendants::Process;

/// Descendants inherit this variable, whose value is different for each group.
const MARK: &str = "CANDOR_PROCESS_GROUP";
/// How often to look for processes that were started while we stopped their parents.
const SEARCHES: usize = 8;

/// Once its input ends, which the kernel sees to however we die, it kills the processes with the
/// mark and then its own group. It ignores the signals that may be sent to the whole group.
const GUARD: &str = r#"trap '' HUP INT TERM TTIN TTOU; read _
for search in 1 2 3; do
  for file in $(grep -lsF "$1" /proc/[0-9]*/environ); do
    id=${file%/*}; id=${id##*/}; kill -9 "-$id"; kill -9 "$id"
  done
done
kill -9 0"#;

/// A child and all that it starts, killed on drop and when this process dies, even by SIGKILL.
///
/// Only on Linux does that include a descendant with a group or session of its own.
#[derive(Debug)]
pub struct ProcessGroup {
    id: Pid,
    child: Child,
    /// Leads the group and is never waited for, so the group's id cannot be reused while we hold
    /// it. Process 1 needs none: the kernel kills its whole namespace with it.
    guard: Option<Child>,
    /// The child at its start, and the variable that it was given as `NAME=value`.
    first: Option<Process>,
    mark: String,
    /// Set by the kill, to the processes that were outside the group.
    killed: OnceLock<BTreeSet<i32>>,
}

impl ProcessGroup {
    /// Starts `command` in a new process group.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let unique = format!("{:016x}", RandomState::new().hash_one(getpid()));
        let mark = format!("{MARK}={unique}");
        command.env(MARK, unique);
        let guard = if getpid().is_init() { None } else { Some(spawn_guard(&mark)?) };
        let leader = guard.as_ref().map(pid_of).transpose()?;
        let child = command.process_group(Pid::as_raw(leader)).kill_on_drop(false).spawn()?;
        let id = leader.map_or_else(|| pid_of(&child), Ok)?;
        let first = Process::read(pid_of(&child)?.as_raw_pid());
        Ok(Self { id, child, guard, first, mark, killed: OnceLock::new() })
    }

    /// The process that `command` started.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Sends SIGKILL to every process of the group, and to every other descendant.
    pub fn kill(&self) {
        self.killed.get_or_init(|| {
            // Stopped, the members start no more, and stay their children's parents.
            // A signal fails only when no process is left that we could send it to.
            _ = kill_process_group(self.id, Signal::STOP);
            let killed = self.first.as_ref().map(|first| kill_outside(first, &self.mark));
            _ = kill_process_group(self.id, Signal::KILL);
            killed.unwrap_or_default()
        });
    }
}

/// Stops them all first, since the child of one that is killed could no longer be traced to it.
fn kill_outside(first: &Process, mark: &str) -> BTreeSet<i32> {
    let send = |ids: &BTreeSet<i32>, signal| {
        for id in ids.iter().filter_map(|id| Pid::from_raw(*id)) {
            // If it leads a group, this also reaches a child that it is just starting.
            _ = kill_process_group(id, signal);
            _ = kill_process(id, signal);
        }
    };
    let mut found = BTreeSet::new();
    for _ in 0..SEARCHES {
        let new = &descendants::outside(first, mark) - &found;
        if new.is_empty() {
            break;
        }
        send(&new, Signal::STOP);
        found.extend(new);
    }
    send(&found, Signal::KILL);
    found
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
        if self.guard.is_none() {
            // Process 1 inherits the group's orphans. With no thread to spare they stay zombies,
            // which is better than blocking the event loop.
            let (id, outside) = (self.id, self.killed.take().unwrap_or_default());
            _ = std::thread::Builder::new().name("reaper".into()).spawn(move || reap(id, outside));
        }
    }
}

fn spawn_guard(mark: &str) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", GUARD, "guard", mark])
        .env_clear()
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        // Not the original kind: callers take `NotFound` to be about their own program.
        .map_err(|error| io::Error::other(format!("cannot start /bin/sh as a guard: {error}")))
}

fn pid_of(child: &Child) -> io::Result<Pid> {
    child
        .id()
        .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        .ok_or_else(|| io::Error::other("a new process has no id"))
}

fn reap(group: Pid, outside: BTreeSet<i32>) {
    while matches!(waitpgid(group, WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
    for id in outside.into_iter().filter_map(Pid::from_raw) {
        while matches!(waitpid(Some(id), WaitOptions::empty()), Err(Errno::INTR)) {}
    }
}
