//! The series that Python workers hold: their handlers' own, `process_*` and `python_*`.
//!
//! Each worker has a socket for this, apart from its calls. The front writes a line of JSON with
//! the labels to add, and the worker answers with a little-endian `u32` and that many bytes of
//! OpenMetrics text.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use command_fds::CommandFdExt;
use futures::future::join_all;
use rustix::net::RecvFlags;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Command;

use super::Labels;
use crate::log::Log;

const DESCRIPTOR_VARIABLE: &str = "CANDOR_METRICS_DESCRIPTOR";
/// C code can hold a worker's interpreter for any time. The scrape then goes without its series.
const PATIENCE: Duration = Duration::from_secs(2);
const END: &str = "# EOF";

/// The workers of every Python function in this process, oldest first.
#[derive(Default)]
pub(super) struct Workers(Mutex<Vec<Worker>>);

#[derive(Clone)]
struct Worker {
    labels: Labels,
    socket: Arc<tokio::sync::Mutex<UnixStream>>,
    log: Log,
}

impl Workers {
    /// Includes the worker that `command` will start.
    pub(super) fn add(&self, command: &mut Command, labels: &Labels, log: &Log) -> io::Result<()> {
        let (near_end, far_end) = StdUnixStream::pair()?;
        near_end.set_nonblocking(true)?;
        let socket = Arc::new(UnixStream::from_std(near_end)?.into());
        command.env(DESCRIPTOR_VARIABLE, far_end.as_raw_fd().to_string());
        command.preserved_fds(vec![far_end.into()]);
        self.living().push(Worker { labels: labels.clone(), socket, log: log.clone() });
        Ok(())
    }

    /// A function's oldest worker has just its labels, and the others also have `worker`.
    pub(super) async fn scrape(&self) -> Vec<String> {
        let workers = self.living().clone();
        let mut counts = HashMap::<Labels, usize>::new();
        let scrapes = workers.into_iter().map(|mut worker| {
            let count = counts.entry(worker.labels.clone()).or_default();
            *count += 1;
            worker.labels.extend((*count > 1).then(|| ("worker", count.to_string())));
            tokio::time::timeout(PATIENCE, worker.scrape())
        });
        join_all(scrapes).await.into_iter().flatten().flatten().collect()
    }

    fn living(&self) -> MutexGuard<'_, Vec<Worker>> {
        let mut workers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        workers.retain(|worker| !worker.has_ended());
        workers
    }
}

impl Worker {
    fn has_ended(&self) -> bool {
        self.socket.try_lock().is_ok_and(|socket| {
            let peeked =
                rustix::net::recv(&*socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
            matches!(peeked, Ok((0, _)) | Err(rustix::io::Errno::CONNRESET))
        })
    }

    async fn scrape(self) -> Option<String> {
        let Self { labels, socket, log } = self;
        let mut socket = socket.lock_owned().await;
        // The exchange outlasts a scrape that gives up, so that the next finds the socket empty.
        let exchange = tokio::spawn(async move { exchange(&mut socket, &labels).await });
        let failure = match exchange.await.ok()? {
            Ok(text) => return Some(text),
            Err(error) => error,
        };
        // The pool reports a worker's end.
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if !matches!(failure.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
            log.warning(format!("a worker's metrics cannot be read: {failure}"));
        }
        None
    }
}

async fn exchange(socket: &mut UnixStream, labels: &Labels) -> io::Result<String> {
    socket.write_all(format!("{}\n", serde_json::to_string(labels)?).as_bytes()).await?;
    let (size, mut text) = (socket.read_u32_le().await?, String::new());
    if socket.take(size.into()).read_to_string(&mut text).await? < size as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(text)
}

/// Joins expositions, in which each family starts with `# HELP`. The format allows a family only
/// once, so later samples go under its first description.
pub(super) fn merge<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let (mut families, mut places) = (vec![String::new()], HashMap::new());
    let (mut place, mut is_new) = (0, true);
    for line in texts.into_iter().flat_map(str::lines).filter(|line| *line != END) {
        if let Some(name) = line.strip_prefix("# HELP ").and_then(|rest| rest.split(' ').next()) {
            place = *places.entry(name).or_insert(families.len());
            is_new = place == families.len();
            families.extend(is_new.then(String::new));
        }
        if is_new || !line.starts_with('#') {
            families[place].extend([line, "\n"]);
        }
    }
    families.concat() + END + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_family_of_several_workers_is_described_once() {
        let family = |name: &str, worker: u8| {
            format!("# HELP {name} Of {worker}\n# TYPE {name} gauge\n{name}{{w=\"{worker}\"}} 1\n")
        };
        let first = family("a", 1) + &family("b", 1) + "# EOF\n";
        let second = family("c", 2) + &family("a", 2) + "# EOF\n";
        assert_eq!(
            super::merge([&*first, "", &*second]),
            family("a", 1) + "a{w=\"2\"} 1\n" + &family("b", 1) + &family("c", 2) + "# EOF\n"
        );
    }
}
