//! A pod's access log, in the common log format with the duration added.

use std::time::Instant;

use http::{Method, StatusCode, Uri};
use hyper::body::Body;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::log::Log;
use crate::server::{Request, Response};

/// Of each second's calls, this many that fail are listed, and as many others. More would cost
/// a busy function throughput, and rotate what its handler prints out of the node's log.
const LINES_A_SECOND: u32 = 100;
const LONGEST_PATH: usize = 256;
/// What nginx logs for a caller that left before the answer.
const CALLER_LEFT: u16 = 499;
/// The Serverless plugin's `logs --startTime` looks for this form of time.
const TIME: &str = "[%d/%b/%Y:%H:%M:%S +0000]";

pub(super) struct AccessLog {
    log: Log,
    second: Mutex<Second>,
}

#[derive(Default)]
struct Second {
    number: i64,
    is_stamped: bool,
    /// The calls that ended in it: those that failed come second.
    calls: [u32; 2],
}

/// A call under way. It is logged when dropped, so that one whose caller hangs up is too.
pub(super) struct Entry<'a> {
    access: &'a AccessLog,
    peer: &'a str,
    method: Method,
    uri: Uri,
    started: Instant,
    status: u16,
    bytes: u64,
}

impl AccessLog {
    pub(super) fn new(log: Log) -> Self {
        Self { log, second: Mutex::default() }
    }

    pub(super) fn begin<'a>(&'a self, request: &Request, peer: &'a str) -> Entry<'a> {
        let now = Timestamp::now();
        // The plugin shows what follows a time, and a handler prints before its call is listed.
        if !self.at(now, |second| std::mem::replace(&mut second.is_stamped, true)) {
            self.log.progress(format!("{} called", now.strftime(TIME)));
        }
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let started = Instant::now();
        Entry { access: self, peer, method, uri, started, status: CALLER_LEFT, bytes: 0 }
    }

    /// Accounts for the unlisted calls of a second that has passed.
    pub(super) fn catch_up(&self) {
        self.at(Timestamp::now(), |_| ());
    }

    fn at<T>(&self, now: Timestamp, change: impl FnOnce(&mut Second) -> T) -> T {
        let mut second = self.second.lock();
        if second.number != now.as_second() {
            let [others, failed] = second.calls.map(|calls| calls.saturating_sub(LINES_A_SECOND));
            if others + failed > 0 {
                let more = others + failed;
                self.log.progress(format!("{more} more calls are not listed; {failed} failed"));
            }
            *second = Second { number: now.as_second(), ..Second::default() };
        }
        change(&mut second)
    }

    fn has_room(&self, now: Timestamp, has_failed: bool) -> bool {
        self.at(now, |second| {
            let calls = &mut second.calls[usize::from(has_failed)];
            *calls += 1;
            *calls <= LINES_A_SECOND
        })
    }
}

impl Entry<'_> {
    pub(super) fn end(mut self, response: &Response) {
        (self.status, self.bytes) =
            (response.status().as_u16(), response.body().size_hint().lower());
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let Self { access, peer, method, uri, started, status, bytes } = self;
        let now = Timestamp::now();
        if !access.has_room(now, *status >= StatusCode::BAD_REQUEST.as_u16()) {
            return;
        }
        // A query may hold a token.
        let path = uri.path();
        let path = path[..path.floor_char_boundary(LONGEST_PATH)].escape_debug();
        let (time, seconds) = (now.strftime(TIME), started.elapsed().as_secs_f64());
        access.log.progress(format!(
            "{peer} - - {time} \"{method} {path} HTTP/1.1\" {status} {bytes} {seconds:.3}"
        ));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::log::Line;

    #[test]
    fn a_flood_is_counted_and_hides_no_failure() {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&lines);
        let access = AccessLog::new(Log::new(move |line| {
            let Line::Progress(text) = line else { return };
            sink.lock().push(text.to_owned());
        }));
        let listed = |second, count, has_failed| {
            let now = Timestamp::from_second(second).unwrap();
            (0..count).filter(|_| access.has_room(now, has_failed)).count()
        };
        assert_eq!(
            [listed(1, 500, false), listed(1, 103, true), listed(2, 7, false)],
            [100, 100, 7]
        );
        assert_eq!(*lines.lock(), ["403 more calls are not listed; 3 failed"]);
    }
}
