//! Fires cron triggers, with the requests that their CronJobs would send.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use candor_api::{ConcurrencyPolicy, CronJobTriggerSpec};
use http::Method;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, JoinSet};

use crate::event::{Sender, event_headers};
use crate::function::{Function, Head};
use crate::log::Log;

/// Timers stand still while a laptop sleeps, so the clock is read again this often.
const CLOCK_CHECK: Duration = Duration::from_secs(10);

type LatestRun = Arc<Mutex<Option<JoinHandle<()>>>>;

#[derive(Default)]
pub(super) struct Timers {
    tasks: JoinSet<()>,
    /// By function, and by place among its triggers. A run outlasts a reload, and so must this.
    runs: BTreeMap<(String, usize), LatestRun>,
}

impl Timers {
    /// Replaces the timers. Runs under way go on.
    pub(super) fn set<'a>(
        &mut self,
        triggers: impl Iterator<Item = (&'a CronJobTriggerSpec, Arc<Function>, Log)>,
    ) {
        self.tasks = JoinSet::new();
        let mut earlier = std::mem::take(&mut self.runs);
        for (trigger, function, log) in triggers {
            let name = &trigger.function_name;
            let key = (name.clone(), self.runs.keys().filter(|key| key.0 == *name).count());
            let latest = earlier.remove(&key).unwrap_or_default();
            self.runs.insert(key, Arc::clone(&latest));
            if !trigger.suspend {
                self.tasks.spawn(run(trigger.clone(), function, latest, log));
            }
        }
    }

    pub(super) async fn stop(&mut self) {
        self.tasks.shutdown().await;
    }
}

async fn run(trigger: CronJobTriggerSpec, function: Arc<Function>, latest: LatestRun, log: Log) {
    let (mut latest, schedule) = (latest.lock().await, &trigger.schedule);
    while let Some(due) = trigger.next_after(SystemTime::now()) {
        while let Ok(left) = due.duration_since(SystemTime::now()) {
            tokio::time::sleep(left.min(CLOCK_CHECK)).await;
        }
        match (latest.as_mut().filter(|run| !run.is_finished()), trigger.concurrency_policy) {
            // As with a CronJob, the runs that fall due meanwhile become one, which starts late.
            (Some(run), Some(ConcurrencyPolicy::Forbid)) => {
                log.progress(format!("the schedule \"{schedule}\" waits for its last run to end"));
                // A run that has been cancelled has ended too.
                _ = run.await;
            }
            (Some(run), Some(ConcurrencyPolicy::Replace)) => {
                log.warning(format!("the schedule \"{schedule}\" gives up its last run"));
                run.abort();
            }
            _ => {}
        }
        // On a task of its own, so that a reload does not disturb it.
        *latest = Some(tokio::spawn(fire(trigger.clone(), Arc::clone(&function), log.clone())));
    }
}

async fn fire(trigger: CronJobTriggerSpec, function: Arc<Function>, log: Log) {
    let (method, body) = match &trigger.payload {
        Some(payload) => (Method::POST, Bytes::from(payload.to_string())),
        None => (Method::GET, Bytes::new()),
    };
    let headers = event_headers(Sender::Cron, &body);
    let head = Head {
        method: &method,
        base: "",
        path: "/",
        query: None,
        headers: &headers,
        peer: "127.0.0.1",
    };
    let status = function.call(head, body).await.status();
    let news = format!("the schedule \"{}\" fired: {status}", trigger.schedule);
    if status.is_success() { log.progress(news) } else { log.warning(news) }
}
