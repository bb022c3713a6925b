//! Why a pod has no node.

use candor_api::{Code, Quantity};
use serde_json::Value;

use super::Container;
use crate::inquiry::{Inquiry, Lookup};
use crate::json::{Json, carries, join, pairs, plain, selects};
use crate::logs::{capture, pattern, says};
use crate::object::Object;
use crate::report::{Finding, Report};
use crate::rules::{REACTION, unexplained, volume};

const NODE_TERMS: &str =
    "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";

/// Nothing, if the pod has been placed and its node took it.
pub(super) fn examine<'a>(ask: &Inquiry<'a>, pod: &'a Object) -> Option<Report> {
    let node = pod.text("spec.nodeName");
    if !node.is_empty() {
        return turned_away(ask, pod, node).map(Report::from);
    }
    let message = pod.condition("PodScheduled", false).map_or("", |it| it.text("message"));
    // What follows is about evicting other pods, and repeats the reasons misleadingly.
    let message = message.split(" preemption:").next().unwrap_or(message);
    let message = message.trim_end_matches(" no new claims to deallocate,");
    let verdict = if message.is_empty() { String::new() } else { format!("scheduler: {message}") };
    let report = claims(ask, pod, message).or_else(|| filters(ask, pod, message).map(Report::from));
    Some(report.map(|report| report.noting(&verdict)).unwrap_or_else(|| {
        let gates = join(pod.items("spec.schedulingGates").iter().map(|it| it.text("name")), ", ");
        let what = match (gates.as_str(), message) {
            ("", "") => "no scheduler has looked at it",
            ("", _) => &verdict,
            _ => &format!("it is held by the scheduling gates {gates}"),
        };
        unexplained(ask, pod, ask.since(pod.created()), what)
    }))
}

/// A pod that names its node bypasses the scheduler, and meets the same checks in the kubelet.
fn turned_away(ask: &Inquiry, pod: &Object, node: &str) -> Option<Finding> {
    let finding = match pod.text("status.reason") {
        "NodeAffinity" => no_matching_node(ask, pod),
        "NodePorts" => host_port(ask, pod),
        "Evicted" => return super::evicted(pod),
        reason if reason.starts_with("OutOf") => insufficient(ask, pod, reason.get(5..)?),
        _ if !pod.has("status.startTime")
            && ask.since(pod.created()) > REACTION
            && ask.get("Node", "", node).is_absent() =>
        {
            Finding::new(Code::NoMatchingNode, format!("node {node:?} does not exist"))
                .quote(format!("nodeName: {node}"))
                .fix("correct or remove nodeName")
        }
        _ => return None,
    };
    Some(finding.quote(pod.text("status.message")))
}

fn claims<'a>(ask: &Inquiry<'a>, pod: &'a Object, message: &str) -> Option<Report> {
    if let Some(name) = capture(pattern!(r#"persistentvolumeclaim "([^"]+)" not found"#), message) {
        let exists = ask.get("PersistentVolumeClaim", pod.namespace(), name).found().is_some();
        if !exists {
            return Some(volume::missing(ask, pod, name).into());
        }
    }
    // The scheduler says nothing while it waits for a volume to be made on the node that it chose.
    let is_binding = message.is_empty() && ask.since(pod.created()) > REACTION;
    let blames_claim =
        says(message, &["persistentvolumeclaim", "volumes to bind", "volumebinding"]);
    if !(is_binding || blames_claim) || message.contains("ReadWriteOncePod") {
        return None;
    }
    let examine = |name: String| match ask.get("PersistentVolumeClaim", pod.namespace(), &name) {
        Lookup::Found(claim) => ask.examine(claim),
        Lookup::Absent => volume::missing(ask, pod, &name).into(),
        Lookup::Unknown => {
            Finding::new(Code::ClaimUnprovisioned, "one of its claims has no volume")
                .quote(format!("it uses claim {name:?}"))
                .transient()
                .into()
        }
    };
    Some(volume::claims_of(pod).map(examine).collect::<Report>()).filter(|it| !it.is_well())
}

/// The scheduler gives each node's first objection. The node that passed the most checks is the
/// one that was meant, so the objections are tried from the last check to the first.
fn filters(ask: &Inquiry, pod: &Object, message: &str) -> Option<Finding> {
    let clauses = message.split_once("available: ").map_or(message, |(_, clauses)| clauses);
    let clause = |phrases: &[&str]| {
        let mut clauses = clauses.split(", ").flat_map(|clause| clause.split(". "));
        let found = clauses.find(|clause| says(clause, phrases))?;
        Some(
            found
                .trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ')
                .trim_end_matches('.'),
        )
    };
    if let Some(reason) = clause(&["pod affinity", "anti-affinity", "topology spread"]) {
        return Some(placement(pod, reason));
    }
    let volume =
        ["persistentvolume's node", "volume node affinity", "volume zone", "readwriteoncepod"];
    if let Some(reason) = clause(&volume) {
        return Some(volume::elsewhere(ask, pod, reason));
    }
    if let Some(reason) = clause(&["insufficient ", "too many pods"]) {
        return Some(insufficient(
            ask,
            pod,
            reason.strip_prefix("Insufficient ").unwrap_or("pods"),
        ));
    }
    if clause(&["free ports"]).is_some() {
        return Some(host_port(ask, pod));
    }
    let mismatch = clause(&["node affinity/selector"]);
    if let Some(reason) = clause(&["taint", "were unschedulable"]) {
        // A tainted node's labels were never checked, and only the Nodes tell whether they suit.
        if mismatch.is_some() && ask.list("Node", "").is_none() {
            return Some(no_matching_node(ask, pod).quote(reason).inferred());
        }
        let mut nodes = ask.known("Node", "");
        nodes.retain(|node| suits(pod, node));
        if mismatch.is_none() || !nodes.is_empty() {
            return Some(tainted(pod, &nodes, reason));
        }
    }
    if message.contains("no nodes available") {
        let finding = Finding::new(Code::InsufficientResources, "the cluster has no nodes");
        return Some(finding.fix("add a node").transient());
    }
    mismatch.or(clause(&["[nodeaffinity]"])).map(|_| no_matching_node(ask, pod))
}

fn insufficient(ask: &Inquiry, pod: &Object, resource: &str) -> Finding {
    let finding =
        Finding::new(Code::InsufficientResources, format!("no node has enough {resource} free"));
    let amount = |value: &Value| Some((value.as_str()?.parse::<Quantity>().ok()?, plain(value)));
    let containers = Container::all(pod);
    let requests = containers.iter().filter_map(|container| {
        Some((amount(&container.spec["resources"]["requests"][resource])?, container))
    });
    let Some(((asked, written), container)) = requests.max_by_key(|(amount, _)| amount.0) else {
        return finding.quote(format!("Insufficient {resource}")).fix("add nodes").transient();
    };
    let finding = finding.quote(format!("{container} requests {resource}: {written}"));
    let nodes = ask.known("Node", "");
    let sizes = nodes.iter().filter_map(|node| amount(&node.at("status.allocatable")[resource]));
    match sizes.max() {
        Some((largest, size)) if largest < asked => finding
            .quote(format!("the largest node has {size} in all"))
            .fix(format!("request less than {size} {resource}, or add a larger node")),
        None if !nodes.is_empty() => finding
            .quote(format!("no node offers {resource} at all"))
            .fix("correct the resource's name, or add a node and device plugin that offer it"),
        _ => finding.fix(format!("request less {resource}, free some, or add nodes")).transient(),
    }
}

fn suits(pod: &Object, node: &Object) -> bool {
    let holds = |term: &Value| {
        let mut names = term.items("matchFields").iter().filter(|it| it.text("operator") == "In");
        selects(term, node.labels())
            && names.all(|it| it.texts("values").any(|it| it == node.name()))
    };
    let terms = pod.items(NODE_TERMS);
    carries(node.labels(), pod.at("spec.nodeSelector"))
        && (terms.is_empty() || terms.iter().any(holds))
}

/// A node selector's term as `key In (a, b)`.
pub(in crate::rules) fn requirements(term: &Value) -> String {
    let describe = |it: &Value| {
        format!("{} {} ({})", it.text("key"), it.text("operator"), join(it.texts("values"), ", "))
    };
    join(
        term.items("matchExpressions").iter().chain(term.items("matchFields")).map(describe),
        " and ",
    )
}

fn no_matching_node(ask: &Inquiry, pod: &Object) -> Finding {
    let selector = pod.at("spec.nodeSelector");
    let terms = pod.items(NODE_TERMS);
    let nodes = ask.known("Node", "");
    let expressions = terms.iter().flat_map(|term| term.items("matchExpressions"));
    let keys = selector.entries("").map(|(key, _)| key).chain(expressions.map(|it| it.text("key")));
    let offered = keys.filter(|_| !nodes.is_empty()).map(|key| {
        let values = nodes.iter().filter_map(|node| node.labels()[key].as_str());
        let values: std::collections::BTreeSet<_> = values.collect();
        match values.len() {
            0 => format!("no node has the label {key}"),
            _ => format!("nodes have {key} = {}", join(values.iter().take(8), ", ")),
        }
    });
    let is_coming =
        || pod.has("metadata.ownerReferences") && ask.event(pod, "TriggeredScaleUp").is_some();
    Finding::new(Code::NoMatchingNode, "no node has the labels that it asks for")
        .quote_all(selector.as_object().map(|_| format!("nodeSelector: {}", pairs(selector))))
        .quote_all(terms.iter().map(|term| format!("node affinity: {}", requirements(term))))
        .quote_all(offered)
        .transient_if(is_coming())
}

fn tainted(pod: &Object, nodes: &[&Object], reason: &str) -> Finding {
    let tolerates = |taint: &Value| {
        pod.items("spec.tolerations").iter().any(|it| {
            ["", taint.text("effect")].contains(&it.text("effect"))
                && ["", taint.text("key")].contains(&it.text("key"))
                && (it.text("operator") == "Exists" || it.text("value") == taint.text("value"))
        })
    };
    let mut finding =
        Finding::new(Code::UntoleratedTaint, "every node that suits it is tainted or cordoned")
            .quote(reason)
            .transient_if(nodes.is_empty());
    for node in nodes.iter().take(5).rev() {
        let taints = node.items("spec.taints").iter();
        for taint in taints.filter(|it| it.text("effect") != "PreferNoSchedule" && !tolerates(it)) {
            let (key, value, effect) =
                (taint.text("key"), taint.text("value"), taint.text("effect"));
            let equals = if value.is_empty() { "" } else { "=" };
            finding = finding.quote(format!("{node} has the taint {key}{equals}{value}:{effect}"));
            finding = match key.strip_prefix("node.kubernetes.io/") {
                Some("unschedulable") => finding.fix(format!("kubectl uncordon {}", node.name())),
                Some(_) => finding.fix(format!("repair the node: candor why {node}")).transient(),
                None => finding.fix(format!("add a toleration for {key}, or remove that taint")),
            };
        }
    }
    finding
}

fn placement(pod: &Object, reason: &str) -> Finding {
    let affinities = ["podAntiAffinity", "podAffinity"].into_iter().flat_map(|kind| {
        let rules =
            pod.at("spec.affinity")[kind].items("requiredDuringSchedulingIgnoredDuringExecution");
        rules.iter().map(move |rule| (kind, rule))
    });
    let spreads = pod.items("spec.topologySpreadConstraints").iter();
    let spreads = spreads.filter(|rule| rule.text("whenUnsatisfiable") == "DoNotSchedule");
    let rules = affinities.chain(spreads.map(|rule| ("topologySpreadConstraints", rule)));
    let describe = |(kind, rule): (&str, &Value)| {
        let selector = rule.at("labelSelector");
        let pods = format!("{} {}", pairs(selector.at("matchLabels")), requirements(selector));
        format!("{kind} over {} for pods with {}", rule.text("topologyKey"), pods.trim())
    };
    Finding::new(Code::PlacementConflict, "its rules about other pods leave it no node")
        .quote(reason)
        .quote_all(rules.map(describe))
        .fix("make the rule a preference, add nodes, or let a rollout remove an old pod first (maxUnavailable: 1)")
}

fn host_port(ask: &Inquiry, pod: &Object) -> Finding {
    let ports_of = |pod: &Object| -> Vec<i64> {
        let ports = pod.items("spec.containers").iter().flat_map(|it| it.items("ports"));
        ports.filter_map(|port| port.number("hostPort")).collect()
    };
    let ports = ports_of(pod);
    let holds = |other: &&Object| {
        other.has("spec.nodeName")
            && !other.has_ended()
            && ports_of(other).iter().any(|it| ports.contains(it))
    };
    let holder = ask.known("Pod", pod.namespace()).into_iter().find(holds);
    let summary =
        format!("host port {} is taken on every node that suits it", join(&ports, " or "));
    Finding::new(Code::HostPortTaken, summary)
        .quote("node(s) didn't have free ports for the requested pod ports")
        .quote_all(holder.map(|it| format!("{it} holds it on {}", it.text("spec.nodeName"))))
        .transient_if(holder.is_some_and(Object::is_deleted))
}
