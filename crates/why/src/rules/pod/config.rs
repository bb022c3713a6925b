//! What the kubelet needs before it can start a container.

use candor_api::{Code, Quantity};
use serde_json::Value;

use super::Container;
use crate::inquiry::{Inquiry, Lookup};
use crate::json::{Json, join};
use crate::logs::{capture, pattern};
use crate::object::{Object, Subject};
use crate::report::{Finding, Report};
use crate::rules::{suggestion, volume};

/// Bytes. A container runtime needs more than this for itself.
const LEAST_MEMORY: u64 = 4 << 20;

/// What keeps all of a pod's containers from starting.
pub(super) fn before_start(
    ask: &Inquiry,
    pod: &Object,
    containers: &[Container],
) -> Option<Report> {
    let mut stopped = containers.iter().filter(|it| !it.is_running() && !it.has_succeeded());
    if let Some(finding) = stopped.find_map(memory_too_small) {
        return Some(finding.into());
    }
    let is_unprepared = |it: &Container| {
        !it.has_run() && matches!(it.waiting_reason(), "ContainerCreating" | "PodInitializing")
    };
    if !containers.iter().all(is_unprepared) {
        return None;
    }
    let mut events = ask.events(pod);
    // The kubelet goes on to pull images only once every volume is mounted.
    if events.iter().any(|event| matches!(event.text("reason"), "Pulling" | "Pulled")) {
        return None;
    }
    events.retain(|event| event.text("reason") == "FailedMount");
    let mut findings = Vec::new();
    for volume in pod.items("spec.volumes") {
        let about = format!("for volume {:?}", volume.text("name"));
        let said = events.iter().map(|it| it.text("message")).find(|it| it.contains(&about));
        let sources = std::iter::once(volume).chain(volume.items("projected.sources"));
        findings.extend(sources.filter_map(|source| mounted(ask, pod, source, said)));
    }
    let is_absent =
        |name: &String| ask.get("PersistentVolumeClaim", pod.namespace(), name).is_absent();
    findings
        .extend(volume::claims_of(pod).filter(is_absent).map(|it| volume::missing(ask, pod, &it)));
    (!findings.is_empty()).then(|| findings.into_iter().collect())
}

/// The Secrets, ConfigMaps and keys that a pod of this spec would need, and that are not there.
pub(in crate::rules) fn lacking(ask: &Inquiry, namespace: &str, spec: &Value) -> Vec<Finding> {
    let containers = spec.items("initContainers").iter().chain(spec.items("containers"));
    let variables = containers.flat_map(|container| {
        container.items("env").iter().map(|it| it.at("valueFrom")).chain(container.items("envFrom"))
    });
    let files = spec.items("volumes").iter();
    let files = files.flat_map(|it| std::iter::once(it).chain(it.items("projected.sources")));
    let lacks = |source: &Value| {
        let (field, reference) = source
            .as_object()?
            .iter()
            .find(|(field, _)| field.starts_with("secret") || field.starts_with("configMap"))?;
        let kind = if field.starts_with("secret") { "Secret" } else { "ConfigMap" };
        let name = reference["name"].as_str().or(reference["secretName"].as_str())?;
        let id = Some(Subject::new(kind, namespace, name)).filter(|_| !reference.is("optional"))?;
        let named = reference.items("items").iter().chain([reference]);
        let mut keys = named.filter_map(|it| it["key"].as_str());
        let said = "its next pod needs it, so it cannot wake or grow";
        match ask.lookup(&id) {
            Lookup::Found(_) => keys.find_map(|key| missing(ask, &id, Some(key), said)),
            Lookup::Absent => missing(ask, &id, None, said),
            Lookup::Unknown => None,
        }
    };
    variables.chain(files).filter_map(lacks).collect()
}

fn memory_too_small(container: &Container) -> Option<Finding> {
    let limit = container.spec.text("resources.limits.memory");
    let bytes = limit.parse::<Quantity>().ok().filter(|it| it.millis() > 0)?.units();
    let digits = limit.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let fix = match limit.strip_prefix(digits) {
        Some("m") => format!("write {digits}Mi: m means thousandths of a byte"),
        Some("") => format!("write {digits}Mi: a bare number means bytes"),
        _ => "raise the limit to what the program needs".to_owned(),
    };
    let summary = format!("the memory limit of {container} is too small to start anything");
    let finding = Finding::new(Code::MemoryLimitTooSmall, summary);
    (bytes < LEAST_MEMORY).then(|| finding.quote(format!("limits.memory: {limit}")).fix(fix))
}

/// `said` is the kubelet's complaint about the volume, which is all there is if the source is unread.
fn mounted(ask: &Inquiry, pod: &Object, source: &Value, said: Option<&str>) -> Option<Finding> {
    let (kind, reference) = [("ConfigMap", &source["configMap"]), ("Secret", &source["secret"])]
        .into_iter()
        .find(|(_, reference)| !reference.is_null() && !reference.is("optional"))?;
    let name = reference["name"].as_str().unwrap_or(reference.text("secretName"));
    let id = Subject::new(kind, pod.namespace(), name);
    let mut keys = reference.items("items").iter().map(|item| item.text("key"));
    let key = match ask.lookup(&id) {
        Lookup::Found(object) => Some(keys.find(|key| !keys_of(object).any(|it| it == *key))?),
        Lookup::Absent => None,
        Lookup::Unknown if said?.contains(&format!("{name:?} not found")) => None,
        Lookup::Unknown => {
            let key = capture(pattern!(r"non-existent \w+ key: (\S+)"), said?)?;
            Some(keys.find(|it| *it == key)?)
        }
    };
    missing(ask, &id, key, said.unwrap_or("the pod mounts it as a volume"))
}

pub(super) fn examine(ask: &Inquiry, container: &Container) -> Option<Finding> {
    if !matches!(container.waiting_reason(), "CreateContainerConfigError" | "CreateContainerError")
    {
        return None;
    }
    let message = container.waiting_message();
    let id = |kind: &str, name| {
        let kind = if kind.eq_ignore_ascii_case("secret") { "Secret" } else { "ConfigMap" };
        Subject::new(kind, container.pod.namespace(), name)
    };
    if let Some(found) = pattern!(r"couldn't find key (\S+) in (\w+) [^/]+/(\S+)").captures(message)
    {
        let (_, [key, kind, name]) = found.extract();
        return missing(ask, &id(kind, name), Some(key), message);
    }
    if let Some(found) = pattern!(r#"(configmap|secret) "([^"]+)" not found"#).captures(message) {
        let (_, [kind, name]) = found.extract();
        return missing(ask, &id(kind, name), None, message);
    }
    if message.contains("non-root") || message.contains("runAsNonRoot") {
        let summary = format!("{container} must not run as root, but names no other numeric user");
        let reason = message.split(" (pod: ").next().unwrap_or(message);
        let fix = "set securityContext.runAsUser to a number other than 0, such as 65532";
        return Some(Finding::new(Code::RootForbidden, summary).quote(reason).fix(fix));
    }
    if message.contains("no command specified") {
        let summary = format!("neither {container} nor its image names a command");
        return Some(
            Finding::new(Code::CommandNotFound, summary).quote(message).fix("set command"),
        );
    }
    super::crash::cannot_start(container, message).or_else(|| {
        let finding = Finding::new(Code::CauseUnknown, format!("{container} cannot be created"));
        Some(finding.quote(message).transient())
    })
}

fn keys_of(object: &Object) -> impl Iterator<Item = &str> {
    object.entries("data").chain(object.entries("binaryData")).map(|(key, _)| key)
}

/// Nothing, if the object or key has appeared since the kubelet complained.
fn missing(ask: &Inquiry, id: &Subject, key: Option<&str>, said: &str) -> Option<Finding> {
    let keys: Option<Vec<_>> = ask.lookup(id).found().map(|object| keys_of(object).collect());
    let Some(key) = key else {
        let finding = Finding::new(Code::ConfigMissing, format!("{id} does not exist")).quote(said);
        let fix = format!("create {id} in {}, or correct the reference", id.namespace);
        return keys.is_none().then(|| finding.fix(fix));
    };
    if keys.as_ref().is_some_and(|keys| keys.contains(&key)) {
        return None;
    }
    let hint = suggestion(key, keys.iter().flatten().copied());
    let finding = Finding::new(Code::ConfigMissing, format!("{id} has no key {key:?}"))
        .quote(said)
        .quote_all(keys.map(|keys| format!("its keys: {}", join(keys, ", "))));
    Some(finding.fix(format!("add the key to {id}, or correct the reference{hint}")))
}
