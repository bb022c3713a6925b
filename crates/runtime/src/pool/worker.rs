//! One worker process: its channel, its output and its end.

use std::io;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use bytes::BytesMut;
use candor_provision::ProcessGroup;
use command_fds::{CommandFdExt, FdMapping};
use rustix::net::RecvFlags;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::mpsc;

use super::output::Output;
use super::scheduler::Event;
use crate::frame::{self, Batch, FrameError, READ_SIZE};
use crate::log::Log;
use crate::server::unsent;

const CHANNEL_DESCRIPTOR: i32 = 3;

/// What the pool wants of a worker. Closing the queue of orders kills it.
#[derive(Debug)]
pub(super) enum Order {
    Send(Batch),
    Recall,
}

#[derive(Debug, thiserror::Error)]
enum ChannelError {
    #[error("its channel broke: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
}

pub(super) async fn run(
    command: Command,
    log: Log,
    mut orders: mpsc::UnboundedReceiver<Order>,
    report: impl Fn(Event),
) {
    let program = command.as_std().get_program().to_owned();
    let (mut process, mut channel, mut output) = match spawn(command, log) {
        Ok(spawned) => spawned,
        Err(error) => {
            let how = format!("{} cannot be started: {error}", program.display());
            return report(Event::Exited { how, last_output: String::new() });
        }
    };
    let conversation = tokio::select! {
        ended = channel.converse(&mut orders, &report) => ended,
        _ = process.child().wait() => channel.hear_last_words(&report),
    };
    orders.close();
    while let Ok(order) = orders.try_recv() {
        if let Order::Send(batch) = order {
            channel.outbound = Some((batch, 0));
        }
    }
    process.kill();
    let status = process.child().wait().await;
    drop(process);
    let how = match (conversation.and_then(|()| channel.recall(&report)), status) {
        (Err(error), _) => error.to_string(),
        (Ok(()), Ok(status)) => describe(status),
        (Ok(()), Err(error)) => format!("its exit status cannot be read: {error}"),
    };
    report(Event::Exited { how, last_output: output.last_lines().await });
    output.finish().await;
}

fn spawn(mut command: Command, log: Log) -> io::Result<(ProcessGroup, Channel, Output)> {
    let (near_end, far_end) = StdUnixStream::pair()?;
    near_end.set_nonblocking(true)?;
    let mapping =
        FdMapping { parent_fd: far_end.try_clone()?.into(), child_fd: CHANNEL_DESCRIPTOR };
    command.fd_mappings(vec![mapping]).map_err(io::Error::other)?;
    let (output, printed) = Output::relay(log)?;
    command.stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(printed);
    let channel = Channel {
        socket: UnixStream::from_std(near_end)?,
        far_end,
        inbound: BytesMut::new(),
        outbound: None,
    };
    Ok((ProcessGroup::spawn(command)?, channel, output))
}

fn describe(status: ExitStatus) -> String {
    if status.signal() == Some(Signal::KILL.as_raw()) {
        "it was killed with SIGKILL, which usually means that memory ran out".to_owned()
    } else {
        format!("it ended with {status}")
    }
}

struct Channel {
    socket: UnixStream,
    /// The worker's own end. Reading from it takes back what the worker has not read.
    far_end: StdUnixStream,
    inbound: BytesMut,
    /// The last batch, and how many of its bytes have been written.
    outbound: Option<(Batch, usize)>,
}

impl Channel {
    /// Carries batches out and messages in, until the orders end.
    async fn converse(
        &mut self,
        orders: &mut mpsc::UnboundedReceiver<Order>,
        report: &impl Fn(Event),
    ) -> Result<(), ChannelError> {
        loop {
            let unwritten =
                self.outbound.as_ref().map_or(&[][..], |(batch, at)| &batch.bytes()[*at..]);
            if self.inbound.capacity() - self.inbound.len() < READ_SIZE / 8 {
                self.inbound.reserve(READ_SIZE);
            }
            let is_held_back = self.inbound.len() >= unsent::LARGE && unsent::is_full();
            let (mut reader, mut writer) = self.socket.split();
            tokio::select! {
                biased;
                written = writer.write(unwritten), if !unwritten.is_empty() => {
                    let written = written?;
                    self.outbound.iter_mut().for_each(|(_, at)| *at += written);
                }
                order = orders.recv() => match order {
                    Some(Order::Send(batch)) => self.outbound = Some((batch, 0)),
                    Some(Order::Recall) => self.recall(report)?,
                    None => return Ok(()),
                },
                () = unsent::room(), if is_held_back => {}
                read = reader.read_buf(&mut self.inbound), if !is_held_back => match read? {
                    0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
                    _ => self.deliver(report)?,
                },
            }
        }
    }

    fn deliver(&mut self, report: &impl Fn(Event)) -> Result<(), ChannelError> {
        let mut messages = Vec::new();
        while let Some(message) = frame::decode(&mut self.inbound)? {
            if message == frame::Message::Listening {
                self.outbound = None;
            }
            messages.push(message);
        }
        if !messages.is_empty() {
            report(Event::Said(messages));
        }
        Ok(())
    }

    /// Delivers what a worker wrote just before it ended.
    fn hear_last_words(&mut self, report: &impl Fn(Event)) -> Result<(), ChannelError> {
        let mut piece = vec![0; READ_SIZE];
        while let count @ 1.. = read_waiting(&self.socket, &mut piece)? {
            self.inbound.extend_from_slice(&piece[..count]);
        }
        self.deliver(report)
    }

    /// Takes the last batch back, if the worker has read none of it.
    ///
    /// One read empties the socket, and the kernel does not interleave it with the worker's. So it
    /// yields the last bytes written, and whatever precedes them is the worker's.
    fn recall(&mut self, report: &impl Fn(Event)) -> Result<(), ChannelError> {
        let Some((batch, written)) = &mut self.outbound else { return Ok(()) };
        if *written > 0 {
            *written -= read_waiting(&self.far_end, &mut vec![0; *written])?;
        }
        if *written == 0 {
            // The worker still expects a batch, and its answer will show that it is back.
            *batch = Batch::empty();
            report(Event::Recalled);
        }
        Ok(())
    }
}

/// Reads what has arrived already, whether or not the socket is set to block.
fn read_waiting(socket: impl rustix::fd::AsFd, buffer: &mut [u8]) -> io::Result<usize> {
    match rustix::net::recv(socket, buffer, RecvFlags::DONTWAIT) {
        Ok((count, _)) => Ok(count),
        Err(rustix::io::Errno::WOULDBLOCK) => Ok(0),
        Err(error) => Err(error.into()),
    }
}
