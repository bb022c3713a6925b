use std::process::Stdio;
use std::time::Duration;

use candor_provision::ProcessGroup;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStdout, Command};

/// A shell and its descendants, which hold their output open for as long as any lives. One is a
/// plain child. Another has a session of its own and no parent, as a daemon has.
fn family() -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "sleep 120 & (setsid sh -c 'echo started; sleep 120' &); wait"]);
    command
}

async fn assert_ends(output: ChildStdout, end: impl FnOnce()) {
    let mut lines = BufReader::new(output).lines();
    while !lines.next_line().await.unwrap().unwrap().ends_with("started") {}
    end();
    let (mut output, mut rest) = (lines.into_inner(), Vec::new());
    let closed = tokio::time::timeout(Duration::from_secs(30), output.read_to_end(&mut rest));
    closed.await.unwrap().unwrap();
}

#[tokio::test]
async fn drop_kills_grandchildren() {
    let mut command = family();
    command.stdout(Stdio::piped());
    let mut group = ProcessGroup::spawn(command).unwrap();
    assert_ends(group.child().stdout.take().unwrap(), || drop(group)).await;
}

#[tokio::test]
async fn nothing_survives_our_sigkill() {
    if std::env::var_os("BE_THE_OWNER").is_some() {
        ProcessGroup::spawn(family()).unwrap().child().wait().await.unwrap();
        return;
    }
    let mut owner = Command::new(std::env::current_exe().unwrap())
        .arg("nothing_survives_our_sigkill")
        .env("BE_THE_OWNER", "1")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_ends(owner.stdout.take().unwrap(), || owner.start_kill().unwrap()).await;
}

#[tokio::test]
async fn drop_kills_a_child_with_a_session_and_an_environment_of_its_own() {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "env -i setsid sh -c 'echo started; sleep 120' & wait"]);
    command.stdout(Stdio::piped());
    let mut group = ProcessGroup::spawn(command).unwrap();
    assert_ends(group.child().stdout.take().unwrap(), || drop(group)).await;
}
