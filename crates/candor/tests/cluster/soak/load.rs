//! A caller that keeps its connection, and never retries.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::eventually;

const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub(super) version: u32,
    pub(super) pod: String,
}

pub(super) struct Load {
    url: String,
    began: Instant,
    is_paused: AtomicBool,
    is_over: AtomicBool,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    answers: Vec<Answer>,
    failures: Vec<String>,
    /// The pods that were killed, and have yet to fail the one call that each may hold.
    killed: BTreeSet<String>,
}

impl Load {
    pub(super) fn new(url: String, began: Instant) -> Self {
        let (is_paused, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
        Self { url, began, is_paused, is_over, record: Mutex::default() }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub(super) fn run(&self) {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(30))).build().into();
        while !self.is_over.load(Ordering::Relaxed) {
            thread::sleep(PAUSE);
            if self.is_paused.load(Ordering::Relaxed) {
                continue;
            }
            let (sent, outcome) = (self.elapsed(), self.call(&agent));
            let Record { answers, failures, killed } = &mut *self.record.lock().unwrap();
            match outcome {
                Ok(answer) => answers.push(answer),
                Err(_) if answers.last().is_some_and(|last| killed.remove(&last.pod)) => {}
                Err(error) => failures.push(format!(
                    "{sent:.1?} to {:.1?}, after {:?}: {error}",
                    self.elapsed(),
                    answers.last()
                )),
            }
        }
    }

    fn call(&self, agent: &ureq::Agent) -> Result<Answer, String> {
        let request = agent.post(&self.url).content_type("application/json");
        let mut response = request.send(r#"{"strData": "call"}"#).map_err(|it| it.to_string())?;
        let body = response.body_mut().read_to_string().map_err(|it| it.to_string())?;
        let message: Value = serde_json::from_str(&body).unwrap_or_default();
        match message["strData"].as_str().unwrap_or(&body).split(' ').collect::<Vec<_>>()[..] {
            ["version", version, "from", pod] if response.status() == 200 => {
                Ok(Answer { version: version.parse().unwrap(), pod: pod.to_owned() })
            }
            _ => Err(format!("{} {body}", response.status())),
        }
    }

    /// One that came after this was called.
    pub(super) fn answer(&self) -> Answer {
        let earlier = self.record.lock().unwrap().answers.len();
        eventually(&format!("an answer from {}", self.url), || {
            let record = self.record.lock().unwrap();
            record.answers[earlier..].last().cloned().ok_or(format!("{:?}", record.failures.last()))
        })
    }

    pub(super) fn excuse(&self, killed_pod: &str) {
        self.record.lock().unwrap().killed.insert(killed_pod.to_owned());
    }

    pub(super) fn paused(&self, work: impl FnOnce()) {
        self.is_paused.store(true, Ordering::Relaxed);
        work();
        self.is_paused.store(false, Ordering::Relaxed);
    }

    pub(super) fn stop(&self) {
        self.is_over.store(true, Ordering::Relaxed);
    }

    /// Prints how it went, and gives the number of calls that failed.
    pub(super) fn report(&self, name: &str) -> usize {
        let Record { answers, failures, .. } = &*self.record.lock().unwrap();
        println!("{name}: {} calls answered, {} failed", answers.len(), failures.len());
        let ends = failures.iter().take(10).chain(failures.iter().skip(10).last());
        ends.for_each(|failure| println!("  {failure}"));
        failures.len()
    }
}
