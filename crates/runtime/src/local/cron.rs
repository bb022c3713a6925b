//! Fires a cron trigger, with the request that its CronJob would send.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use candor_api::CronJobTriggerSpec;
use http::Method;

use crate::event::{Sender, event_headers};
use crate::function::{Function, Head};
use crate::log::Log;

/// Timers stand still while a laptop sleeps, so the clock is read again this often.
const CLOCK_CHECK: Duration = Duration::from_secs(10);

pub(super) async fn run(trigger: CronJobTriggerSpec, function: Arc<Function>, log: Log) {
    while let Some(due) = trigger.next_after(SystemTime::now()) {
        while let Ok(left) = due.duration_since(SystemTime::now()) {
            tokio::time::sleep(left.min(CLOCK_CHECK)).await;
        }
        // On a task of its own, so that neither the next firing nor a reload disturbs it.
        tokio::spawn(fire(trigger.clone(), Arc::clone(&function), log.clone()));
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
