//! The Deployment of one pod that tries a revision while the last good one serves.

use candor_api::history::{Pods, TRIAL_LABEL};
use candor_api::scaling::LABEL;
use serde_json::{Value, json};

use crate::json::remove;
use crate::kinds::shortened;

/// No function or model has a dot in its Deployment's name, so none can have this one.
pub(super) fn name(deployment: &str) -> String {
    format!("{}.trial", shortened(deployment.to_owned(), 45))
}

pub(crate) fn is_trial(deployment: &Value) -> bool {
    !deployment["metadata"]["labels"][TRIAL_LABEL].is_null()
}

/// The pod keeps the workload's labels, so that its policies apply and it serves once it is ready.
/// The activator alone is not to count it, or it would blame a wake on this pod's failure.
pub(super) fn deployment(planned: &Value, pods: &Pods) -> Value {
    let Pods { mut selector, mut template } = pods.clone();
    let mut labels = planned["metadata"]["labels"].clone();
    for labels in [&mut labels, &mut selector["matchLabels"], &mut template["metadata"]["labels"]] {
        remove(labels, LABEL);
        labels[TRIAL_LABEL] = json!("true");
    }
    // Clients take whatever Deployment has this label for the function itself.
    remove(&mut labels, "function");
    json!({
        "metadata": {"labels": labels},
        "spec": {
            "replicas": 1, "strategy": {"type": "Recreate"}, "revisionHistoryLimit": 0,
            "selector": selector, "template": template,
        },
    })
}
