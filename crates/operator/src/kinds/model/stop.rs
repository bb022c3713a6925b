//! How a model's pod stops: it leaves its routers, finishes its calls, and sends its payload logs.

use std::time::Duration;

use candor_api::model::stop::{DRAINED_PATH, LONGEST_LINGER};
use candor_api::model::{Graph, HTTP_PORT};
use serde_json::{Value, json};

use super::route::LONGEST_WAKE;

const TO_EXIT: Duration = Duration::from_secs(5);
const TO_SEND_LOGS: Duration = Duration::from_secs(120);

/// The stop of one of a predictor's pods.
pub(super) struct Stop {
    /// In seconds. The pod ends sooner if its containers do.
    pub(super) grace: u64,
    /// How long a unit may have calls, unless the executor is beside it to say.
    busy: Option<u64>,
}

impl Stop {
    /// `written` is the pod's `terminationGracePeriodSeconds`, which wins.
    pub(super) fn new(graph: &Graph, has_executor: bool, written: Option<u64>) -> Self {
        let logs = has_executor && graph.root.all().iter().any(|unit| unit.logger.is_some());
        let call = if has_executor { graph.longest_call() } else { graph.longest_hop() };
        let busy = LONGEST_LINGER + call;
        let grace = written.unwrap_or(seconds(busy + if logs { TO_SEND_LOGS } else { TO_EXIT }));
        // The server refuses a delay that is longer than the pod's time to stop.
        Self { grace, busy: (!has_executor).then(|| seconds(busy).min(grace)) }
    }

    /// Keeps SIGTERM from a server until its last call, as many end at once.
    pub(super) fn delay(&self, server: &mut Value, is_native: bool) {
        let hook = match self.busy {
            None => json!({"httpGet": {"path": DRAINED_PATH, "port": HTTP_PORT}}),
            Some(busy) if busy > 0 && !is_native => json!({"sleep": {"seconds": busy}}),
            Some(_) => return,
        };
        if server["lifecycle"]["preStop"].is_null() {
            server["lifecycle"]["preStop"] = hook;
        }
    }
}

pub(super) fn splitter_grace(graphs: impl Iterator<Item = Graph>) -> u64 {
    let call = graphs.map(|graph| graph.longest_call()).max().unwrap_or_default();
    seconds(LONGEST_LINGER + LONGEST_WAKE + call + TO_EXIT)
}

fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_told_to_stop_only_after_its_last_call() {
        let drained = json!({"httpGet": {"path": "/candor/drained", "port": 8000}});
        let sleep = |seconds: u64| json!({"sleep": {"seconds": seconds}});
        for (has_executor, is_native, written, grace, hook) in [
            (true, false, None, 80, drained.clone()),
            (true, true, Some(10), 10, drained),
            (false, false, None, 80, sleep(75)),
            (false, false, Some(10), 10, sleep(10)),
            (false, false, Some(0), 0, Value::Null),
            (false, true, None, 80, Value::Null),
        ] {
            let (stop, mut server) =
                (Stop::new(&Graph::default(), has_executor, written), json!({}));
            stop.delay(&mut server, is_native);
            assert_eq!((stop.grace, &server["lifecycle"]["preStop"]), (grace, &hook));
        }
    }
}
