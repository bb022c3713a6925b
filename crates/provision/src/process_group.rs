//! Child processes that cannot outlive us.

use std::io;
use std::process::Stdio;
use std::sync::Once;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process_group, waitpgid};
use tokio::process::{Child, Command};

/// Kills its own group once its input ends, which the kernel sees to however we die. It ignores
/// the signals that a member or a terminal may send to the whole group.
const GUARD: &str = "trap '' HUP INT TERM TTIN TTOU; read _; kill -9 0";

/// A child and all that it starts, killed on drop and when this process dies, even by SIGKILL.
///
/// A descendant that moves to a group or session of its own is out of reach.
#[derive(Debug)]
pub struct ProcessGroup {
    id: Pid,
    child: Child,
    /// Leads the group and is never waited for, so the group's id cannot be reused while we hold
    /// it. Process 1 needs none: the kernel kills its whole namespace with it.
    guard: Option<Child>,
    killed: Once,
}

impl ProcessGroup {
    /// Starts `command` in a new process group.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let guard = if getpid().is_init() { None } else { Some(spawn_guard()?) };
        let leader = guard.as_ref().map(pid_of).transpose()?;
        let child = command.process_group(Pid::as_raw(leader)).kill_on_drop(false).spawn()?;
        let id = leader.map_or_else(|| pid_of(&child), Ok)?;
        Ok(Self { id, child, guard, killed: Once::new() })
    }

    /// The process that `command` started.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Sends SIGKILL to every process of the group.
    pub fn kill(&self) {
        // This fails only when no member is left that we could signal.
        self.killed.call_once(|| _ = kill_process_group(self.id, Signal::KILL));
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
        if self.guard.is_none() {
            // Process 1 inherits the group's orphans. With no thread to spare they stay zombies,
            // which is better than blocking the event loop.
            let id = self.id;
            _ = std::thread::Builder::new().name("reaper".into()).spawn(move || reap(id));
        }
    }
}

fn spawn_guard() -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", GUARD])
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

fn reap(group: Pid) {
    while matches!(waitpgid(group, WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
}
