//! Why a container has no image.

use candor_api::Code;

use super::Container;
use crate::PULL_PROGRESS;
use crate::inquiry::Inquiry;
use crate::json::{Json, join};
use crate::logs::{pattern, says};
use crate::object::Object;
use crate::render::span;
use crate::report::Finding;

/// Seconds after which a pull is worth a mention.
const SLOW: i64 = 30;
/// Seconds after which a mirror's figures no longer count: it has missed two of its reports.
const STALE: i64 = 45;

const DENIED: &[&str] = &[
    "access denied",
    "unauthorized",
    "403 forbidden",
    "authorization failed",
    "denied:",
    "authentication required",
    "no basic auth credentials",
    "failed to authorize",
];
const UNREACHABLE: &[&str] = &[
    "no such host",
    "connection refused",
    "i/o timeout",
    "x509",
    "dial tcp",
    "tls:",
    "lookup ",
    "unreachable",
    "deadline exceeded",
    "http response to https",
    "connection reset",
    ": eof",
    "too many requests",
    "toomanyrequests",
    "service unavailable",
    "bad gateway",
    "handshake",
];
const ABSENT: &[&str] = &["not found", "manifest unknown", "name unknown", "no match for platform"];

pub(super) fn examine(ask: &Inquiry, container: &Container) -> Option<Finding> {
    let image = container.spec.text("image");
    let absent = |why: &str| {
        let finding = Finding::new(Code::ImageNotFound, format!("image {image:?} {why}"));
        finding.quote(container.waiting_message())
    };
    match container.waiting_reason() {
        "InvalidImageName" => Some(absent("is not a valid name").fix("correct the image's name")),
        "ErrImageNeverPull" => Some(
            absent("is not on the node, and imagePullPolicy is Never")
                .fix("load the image onto the node, or let it be pulled"),
        ),
        "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => Some(failed(ask, container)),
        "ContainerCreating" | "PodInitializing" => slow(ask, container),
        _ => None,
    }
}

fn failed(ask: &Inquiry, container: &Container) -> Finding {
    let image = container.spec.text("image");
    // While it backs off, an older kubelet keeps the runtime's error only in an event.
    let events = container.events(ask, "Failed");
    let messages = events.iter().map(|event| event.text("message"));
    let mut messages = std::iter::once(container.waiting_message()).chain(messages);
    let is_telling = |text: &&str| [DENIED, UNREACHABLE, ABSENT].iter().any(|it| says(text, it));
    let message = messages.find(is_telling).unwrap_or(container.waiting_message());
    let wrapping = pattern!(
        r#"^(?:(?:Back-off pulling|Failed to pull|failed to pull and unpack) image "[^"]*": |ErrImagePull: |rpc error: code = \w+ desc = |initializing source \S+ )*"#
    );
    let error = wrapping.replace(message, "");
    // Each attempt has a source port of its own.
    let error = pattern!(r":\d+->").replace_all(&error, "->");

    let pod = container.pod;
    let secrets = pod.items("spec.imagePullSecrets").iter().map(|secret| secret.text("name"));
    let secrets: Vec<_> = secrets.collect();
    let is_absent = |name: &&&str| ask.get("Secret", pod.namespace(), name).is_absent();
    let absent =
        secrets.iter().filter(is_absent).map(|name| format!("pull secret {name:?} does not exist"));
    let unretrieved =
        ask.event(pod, "FailedToRetrieveImagePullSecret").map(|it| it.text("message"));

    // containerd tries every host, and reports only the error of the first.
    // The image's own name, such as x509-exporter, says nothing of the error.
    let name = image.rsplit('/').next().and_then(|it| it.split([':', '@']).next()).unwrap_or(image);
    let wording = error.replace(&format!("/{name}:"), ":").replace(&format!("/{name}/"), "/");
    let is_mirrors = pattern!(r"//127\.0\.0\.1:\d+/v2/\S*\?ns=").is_match(&error);

    let finding = if is_mirrors {
        let summary =
            format!("image {image:?} cannot be pulled, and a mirror's error hides the registry's");
        let node = pod.text("spec.nodeName");
        Finding::new(Code::CauseUnknown, summary)
            .fix(format!("check the name, tag and pull secret; or repair the mirror on {node}"))
            .transient()
    } else if says(&wording, DENIED) && !says(&wording, &["dial tcp"]) {
        let credentials = match secrets.as_slice() {
            [] => "add imagePullSecrets, as the pod has none".to_owned(),
            names => format!("check the pull secret {}", join(names, ", ")),
        };
        Finding::new(Code::ImagePullDenied, format!("the registry refuses to hand out {image:?}"))
            .fix(format!(
                "check the name, since an absent repository can answer alike; then {credentials}"
            ))
    } else if says(&wording, UNREACHABLE) {
        Finding::new(
            Code::RegistryUnreachable,
            format!("the node cannot reach the registry of {image:?}"),
        )
        .transient_if(!says(&wording, &["no such host", "x509", "http response to https"]))
    } else if says(&wording, ABSENT) {
        Finding::new(Code::ImageNotFound, format!("image {image:?} does not exist"))
    } else {
        Finding::new(Code::CauseUnknown, format!("image {image:?} cannot be pulled")).transient()
    };
    finding.quote(error).quote_all(absent).quote_all(unretrieved)
}

fn slow(ask: &Inquiry, container: &Container) -> Option<Finding> {
    let began = container.events(ask, "Pulling").first()?.last_seen();
    let ended = container.events(ask, "Pulled").first().and_then(|event| event.last_seen());
    let is_current = |it: &&Object| it.last_seen() >= began && ask.since(it.last_seen()) <= STALE;
    let progress = container.events(ask, PULL_PROGRESS).first().copied().filter(is_current);
    let waited = ask.since(began);
    if ended >= began || (waited < SLOW && progress.is_none()) {
        return None;
    }
    let (image, node) = (container.spec.text("image"), container.pod.text("spec.nodeName"));
    let finding =
        Finding::new(Code::ImagePullSlow, format!("image {image:?} is still being pulled"));
    let history = format!("it began {} ago on {node}", span(waited));
    let finding = match progress {
        Some(event) => {
            let age = span(ask.since(event.last_seen()));
            finding
                .quote(event.text("message"))
                .quote(format!("{history}, whose mirror reported this {age} ago"))
                .fix("wait, or pre-pull or shrink the image")
        }
        None => finding.quote("the pull has neither finished nor failed").quote(history),
    };
    Some(finding.transient())
}
