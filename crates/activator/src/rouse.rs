//! What goes on while calls are held: looking for a pod that answers, and for why there is none.

use std::time::Duration;

use candor_api::Code;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::Value;
use tokio::time::sleep;

use crate::members::items;
use crate::workload::Workload;
use crate::{Shared, until};

const BETWEEN_GREETINGS: Duration = Duration::from_millis(20);
const BETWEEN_READINGS: Duration = Duration::from_secs(1);
/// A pod that starts well has often done so by then.
const FIRST_READING: Duration = Duration::from_millis(500);

/// A kubelet takes a second or two to report that a pod is ready, so we ask the pod ourselves.
pub(crate) async fn greet(shared: &Shared, workload: &Workload) {
    let mut members = workload.members.subscribe();
    let mut greet_all = async || {
        loop {
            let mut starting = Vec::new();
            for (name, pod) in &members.borrow_and_update().pods {
                let probe = pod.probe.filter(|_| !pod.is_ready);
                starting.extend(probe.and_then(|it| Some((name.clone(), pod.at(it.0)?, it.1))));
            }
            if starting.is_empty() {
                drop(members.changed().await);
                continue;
            }
            let mut greetings = FuturesUnordered::new();
            for (name, address, path) in starting {
                greetings.push(async move { shared.pods.get(address, path).await.map(|_| name) });
            }
            // A refusal is what a pod that is starting gives.
            while let Some(answer) = greetings.next().await {
                if let Ok(name) = answer {
                    workload.outlook.send_modify(|outlook| outlook.greeted = Some(name));
                    break;
                }
            }
            sleep(BETWEEN_GREETINGS).await;
        }
    };
    loop {
        while_holding(workload, greet_all()).await;
        workload.outlook.send_modify(|outlook| outlook.greeted = None);
    }
}

/// Passes on the operator's diagnosis.
pub(crate) async fn explain(shared: &Shared, workload: &Workload) {
    loop {
        while_holding(workload, async {
            sleep(FIRST_READING).await;
            loop {
                read_cause(shared, workload).await;
                sleep(BETWEEN_READINGS).await;
            }
        })
        .await;
        workload.outlook.send_modify(|it| (it.cause, it.is_hopeless) = (None, false));
    }
}

async fn while_holding(workload: &Workload, work: impl Future<Output = ()>) {
    until(&workload.calls, |calls| calls.held > 0).await;
    tokio::select! {
        () = until(&workload.calls, |calls| calls.held == 0) => {}
        () = work => {}
    }
}

async fn read_cause(shared: &Shared, workload: &Workload) {
    let (id, Some(owner)) = (&workload.id, workload.owner()) else { return };
    let (cause, is_hopeless) = match shared.server.get(&id.namespace, owner.0, &owner.1).await {
        Ok(object) => {
            let (cause, is_lasting) = cause_in(&object);
            // The status may be speaking of another predictor, or of a revision that is held back.
            let good = &object["status"]["lastGoodRevision"];
            let is_latest = good.is_null() || *good == object["status"]["revision"];
            let is_about_us = (is_latest && items(&object["spec"]["predictors"]).len() <= 1)
                || workload.members.borrow().pods.values().any(|pod| pod.is_failing);
            (cause, is_lasting && is_about_us)
        }
        Err(error) => {
            tracing::warn!(workload = %id, "{error}");
            (Some(Code::ApiError), false)
        }
    };
    workload.outlook.send_modify(|it| (it.cause, it.is_hopeless) = (cause, is_hopeless));
}

/// Why an object's pods do not start, and whether that will last.
fn cause_in(object: &Value) -> (Option<Code>, bool) {
    let status = &object["status"];
    let condition = |kind: &str| items(&status["conditions"]).iter().find(|it| it["type"] == kind);
    let code = condition("Ready").and_then(|ready| ready["reason"].as_str()?.parse().ok());
    // A later code is about an edit, such as a mistake in it. The version before it can still wake.
    let code = code.filter(|code| {
        *code < Code::ChildRejected
            && status["observedGeneration"] == object["metadata"]["generation"]
    });
    // `Stalled` waits for minutes, and a caller does not. It is worth holding a call only for a
    // service or a share of the quota, which come back without anyone's help.
    let needs_someone = status["cause"]["clearsByItself"] == false
        && !matches!(code, Some(Code::UpstreamUnavailable | Code::QuotaExceeded));
    let is_stalled = condition("Stalled").is_some_and(|it| it["status"] == "True");
    (code, code.is_some() && (is_stalled || needs_someone))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_present_and_lasting_fault_of_the_pods_ends_the_wait() {
        for (observed, reason, stalled, expected) in [
            (2, "ImageNotFound", "True", (Some(Code::ImageNotFound), true)),
            (2, "ImagePullSlow", "False", (Some(Code::ImagePullSlow), false)),
            (2, "ConfigMissing", "False", (Some(Code::ConfigMissing), true)),
            (2, "UpstreamUnavailable", "False", (Some(Code::UpstreamUnavailable), false)),
            (2, "UpstreamUnavailable", "True", (Some(Code::UpstreamUnavailable), true)),
            (1, "ImageNotFound", "True", (None, false)),
            (2, "InvalidSpec", "True", (None, false)),
            (2, "Progressing", "False", (None, false)),
        ] {
            let conditions = json!([{"type": "Ready", "reason": reason}, {"type": "Stalled", "status": stalled}]);
            let cause = json!({"clearsByItself": reason == "ImagePullSlow"});
            let status =
                json!({"observedGeneration": observed, "conditions": conditions, "cause": cause});
            assert_eq!(
                cause_in(&json!({"metadata": {"generation": 2}, "status": status})),
                expected
            );
        }
    }
}
