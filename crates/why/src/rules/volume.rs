//! Claims, and the volumes behind them.

use candor_api::Code;

use super::{REACTION, event_line, suggestion};
use crate::inquiry::{Inquiry, Lookup};
use crate::json::{Json, join};
use crate::object::Object;
use crate::report::{Finding, Report};

pub(super) fn claims_of(pod: &Object) -> impl Iterator<Item = String> {
    pod.items("spec.volumes").iter().filter_map(|volume| {
        let own =
            volume.has("ephemeral").then(|| format!("{}-{}", pod.name(), volume.text("name")));
        volume.at("persistentVolumeClaim.claimName").as_str().map(str::to_owned).or(own)
    })
}

pub(super) fn missing(ask: &Inquiry, pod: &Object, name: &str) -> Finding {
    let claims = ask.known("PersistentVolumeClaim", pod.namespace());
    let hint = suggestion(name, claims.iter().map(|claim| claim.name()));
    Finding::new(Code::ClaimMissing, format!("claim {name:?} does not exist"))
        .quote(format!("persistentvolumeclaim {name:?} not found"))
        .fix(format!("create the claim, or correct claimName{hint}"))
}

pub(super) fn claim(ask: &Inquiry, claim: &Object) -> Report {
    match claim.text("status.phase") {
        "Bound" => Report::healthy(),
        _ => unprovisioned(ask, claim),
    }
}

fn unprovisioned(ask: &Inquiry, claim: &Object) -> Report {
    let name = claim.text("spec.storageClassName");
    let classes = ask.list("StorageClass", "");
    let class = classes.iter().flatten().find(|class| class.name() == name);
    let last = ask.events(claim).first().copied();
    let reason = last.map_or("", |event| event.text("reason"));
    let finding = |why: &str| {
        let summary = format!("claim {:?} has no volume, because {why}", claim.name());
        Finding::new(Code::ClaimUnprovisioned, summary).quote_all(last.map(event_line))
    };

    let volume = claim.text("spec.volumeName");
    if !volume.is_empty() && ask.get("PersistentVolume", "", volume).is_absent() {
        let finding = finding(&format!("volume {volume:?} does not exist"));
        return finding.fix("create that PersistentVolume, or a claim without volumeName").into();
    }
    let is_lazy = class.is_some_and(|it| it.text("volumeBindingMode") == "WaitForFirstConsumer");
    if (is_lazy || reason == "WaitForFirstConsumer") && !is_wanted(ask, claim) {
        return Report::asleep();
    }
    let is_reported = matches!(reason, "ProvisioningFailed" | "FailedBinding" | "VolumeMismatch");
    if !is_reported && ask.since(claim.created()) < REACTION + 5 {
        return Report::progressing(format!("{claim} waits for its volume"));
    }
    let offer = match classes.as_deref() {
        Some([]) => "install a StorageClass, as the cluster has none".to_owned(),
        Some(all) => format!(
            "recreate the claim with one of the classes {}",
            join(all.iter().map(|it| it.name()), ", ")
        ),
        None => "recreate the claim with a StorageClass that exists".to_owned(),
    };
    let offer = format!("{offer}; or create a PersistentVolume that fits");
    match class {
        _ if name.is_empty() => finding("it names no StorageClass, and no volume fits").fix(offer),
        Some(class) if class.text("provisioner") == "kubernetes.io/no-provisioner" => {
            finding(&format!("StorageClass {name:?} makes none, and no volume fits"))
                .fix("create a PersistentVolume of that class, size and access mode")
        }
        Some(class) => {
            let provisioner = class.text("provisioner");
            finding(&format!("provisioner {provisioner:?} of StorageClass {name:?} has made none"))
                .fix(format!("check that {provisioner} runs, and read its log"))
                .inferred_if(!is_reported)
                .transient()
        }
        None if classes.is_some() => {
            finding(&format!("StorageClass {name:?} does not exist")).fix(offer)
        }
        None => finding(&format!("StorageClass {name:?} has provided none")).fix(offer).transient(),
    }
    .into()
}

fn is_wanted(ask: &Inquiry, claim: &Object) -> bool {
    let blocks = |pod: &Object| {
        let unplaced = pod.condition("PodScheduled", false).map(|it| it.text("message"));
        unplaced.is_some_and(|message| message.contains("persistent volumes to bind"))
    };
    !claim.annotation("volume.kubernetes.io/selected-node").is_empty()
        || users(ask, claim).into_iter().any(blocks)
}

pub(super) fn users<'a>(ask: &Inquiry<'a>, claim: &Object) -> Vec<&'a Object> {
    let mut pods = ask.known("Pod", claim.namespace());
    pods.retain(|pod| claims_of(pod).any(|name| name == claim.name()));
    pods
}

/// `reason` is the scheduler's or the attach controller's.
pub(super) fn elsewhere(ask: &Inquiry, pod: &Object, reason: &str) -> Finding {
    let summary = "its volume is tied to another node or pod";
    let mut finding = Finding::new(Code::VolumeElsewhere, summary).quote(reason);
    for name in claims_of(pod) {
        let Lookup::Found(claim) = ask.get("PersistentVolumeClaim", pod.namespace(), &name) else {
            finding = finding.quote(format!("it uses claim {name:?}"));
            continue;
        };
        let volume = claim.text("spec.volumeName");
        let terms = ask.get("PersistentVolume", "", volume).found().into_iter();
        let terms = terms.flat_map(|it| it.items("spec.nodeAffinity.required.nodeSelectorTerms"));
        let place = terms.map(|term| format!(", which needs {}", super::pod::requirements(term)));
        finding =
            finding.quote(format!("{claim} is bound to volume {volume:?}{}", join(place, "")));
        let others = users(ask, claim).into_iter().filter(|it| it.id != pod.id);
        let holders = others.filter(|it| it.has("spec.nodeName") && !it.has_ended()).take(2);
        finding = finding
            .quote_all(holders.map(|it| format!("{it} uses it on {}", it.text("spec.nodeName"))));
    }
    finding
}
