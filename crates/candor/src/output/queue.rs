//! Writes on a thread of its own, so that a reader that stalls cannot stall a server.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

const CAPACITY: usize = 1024;
/// How long an exit waits for the reader.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

type Write = Box<dyn FnOnce() + Send>;

pub(super) struct Queue {
    writes: SyncSender<Write>,
    dropped: Arc<AtomicUsize>,
    finished: Receiver<()>,
}

impl Queue {
    /// `report_loss` is told how many writes were dropped, once writing is possible again.
    pub(super) fn start(report_loss: impl Fn(usize) + Send + 'static) -> io::Result<Self> {
        let (writes, waiting) = mpsc::sync_channel::<Write>(CAPACITY);
        let (running, finished) = mpsc::channel();
        let dropped = Arc::new(AtomicUsize::new(0));
        let lost = Arc::clone(&dropped);
        std::thread::Builder::new().name("log".into()).spawn(move || {
            let _running = running;
            for write in waiting {
                write();
                if let count @ 1.. = lost.swap(0, Ordering::Relaxed) {
                    report_loss(count);
                }
            }
        })?;
        Ok(Self { writes, dropped, finished })
    }

    pub(super) fn push(&self, write: impl FnOnce() + Send + 'static) {
        if self.writes.try_send(Box::new(write)).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(super) fn flush(self) {
        drop(self.writes);
        // After a timeout, nowhere is left to report it.
        let _ = self.finished.recv_timeout(FLUSH_LIMIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_stalled_reader_has_no_room_for_is_counted() {
        let (report, losses) = mpsc::channel();
        let queue = Queue::start(move |count| report.send(count).unwrap()).unwrap();
        let stall = Arc::new(std::sync::Barrier::new(2));
        let reader = Arc::clone(&stall);
        queue.push(move || _ = [reader.wait(), reader.wait()]);
        stall.wait();
        let (write, written) = mpsc::channel();
        for number in 0..CAPACITY + 7 {
            let write = write.clone();
            queue.push(move || write.send(number).unwrap());
        }
        stall.wait();
        queue.flush();
        assert_eq!(losses.iter().collect::<Vec<_>>(), [7]);
        assert!(written.try_iter().eq(0..CAPACITY));
    }
}
