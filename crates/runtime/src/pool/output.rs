//! Carries what a worker prints to the log, on a thread, so that a slow log holds up only prints.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::log::Log;

/// A longer line is logged in pieces.
const MAX_LINE: u64 = 64 << 10;
const LINES_KEPT: usize = 10;
/// A process that left the worker's group may hold the pipe open for ever.
const END_LIMIT: Duration = Duration::from_millis(200);

pub(super) struct Output(oneshot::Receiver<String>);

impl Output {
    pub(super) fn relay(log: Log) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let (done, last_lines) = oneshot::channel();
        std::thread::Builder::new()
            .name("worker output".into())
            .spawn(move || done.send(copy(reader, &log)))?;
        Ok((Self(last_lines), writer))
    }

    /// Waits until all is logged, and returns the end of it.
    pub(super) async fn last_lines(self) -> String {
        tokio::time::timeout(END_LIMIT, self.0).await.ok().and_then(Result::ok).unwrap_or_default()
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
