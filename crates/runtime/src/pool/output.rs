//! Carries what a worker prints to the log, on a thread, so that a slow log holds up only prints.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::log::Log;

/// A longer line is logged in pieces.
const MAX_LINE: u64 = 64 << 10;
const LINES_KEPT: usize = 10;
/// How long the news of a worker's end waits for its last lines, when the log is slow.
const REPORT_LIMIT: Duration = Duration::from_millis(200);
/// How long a stop waits for them. Nothing may be reading the log at all.
const FINISH_LIMIT: Duration = Duration::from_secs(10);

/// Holds the receiver until the copy has ended.
pub(super) struct Output(Option<oneshot::Receiver<String>>);

impl Output {
    pub(super) fn relay(log: Log) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let (done, last_lines) = oneshot::channel();
        std::thread::Builder::new()
            .name("worker output".into())
            .spawn(move || done.send(copy(reader, &log)))?;
        Ok((Self(Some(last_lines)), writer))
    }

    /// Gives the end of the output, or nothing if it has not all been logged yet.
    pub(super) async fn last_lines(&mut self) -> String {
        let Some(copying) = &mut self.0 else { return String::new() };
        let Ok(lines) = timeout(REPORT_LIMIT, copying).await else { return String::new() };
        self.0 = None;
        lines.unwrap_or_default()
    }

    pub(super) async fn finish(self) {
        if let Some(copying) = self.0 {
            // Past the limit the log is not being read, so it cannot be told of the loss.
            _ = timeout(FINISH_LIMIT, copying).await;
        }
    }
}

fn copy(pipe: PipeReader, log: &Log) -> String {
    let (mut pipe, mut bytes, mut kept) = (BufReader::new(pipe), Vec::new(), VecDeque::new());
    loop {
        bytes.clear();
        match pipe.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes) {
            Ok(0) => break,
            Ok(_) => {}
            Err(error) => {
                log.warning(format!("the rest of a worker's output is lost: {error}"));
                break;
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        let line = anstream::adapter::strip_str(text.trim_end_matches(['\r', '\n'])).to_string();
        log.printed(&bytes, &line);
        if kept.len() == LINES_KEPT {
            kept.pop_front();
        }
        kept.push_back(line + "\n");
    }
    kept.into_iter().collect()
}
