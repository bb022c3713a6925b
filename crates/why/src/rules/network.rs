//! Services and Ingresses, and the way from them to pods.

use std::collections::BTreeMap;

use candor_api::Code;
use serde_json::Value;

use super::pod::Container;
use super::{REACTION, condition_line, log_line, suggestion, unexplained, workload};
use crate::inquiry::{Inquiry, Lookup};
use crate::json::{Json, carries, join, pairs, plain};
use crate::kinds::WORKLOADS;
use crate::object::{Object, Subject};
use crate::report::{Finding, Report};

pub(super) fn service<'a>(ask: &Inquiry<'a>, service: &'a Object) -> Report {
    let selector = service.at("spec.selector");
    // Without a selector, someone else decides where it leads.
    if selector.entries("").next().is_none() || service.text("spec.type") == "ExternalName" {
        return Report::healthy();
    }
    if !ask.need_labelled("Pod", service.namespace(), selector) {
        return Report::unknown(format!("the pods of {service} were not read"));
    }
    let mut pods = ask.evidence.pods_with(service.namespace(), selector);
    if !pods.is_empty() && pods.iter().all(|pod| pod.text("status.phase") == "Succeeded") {
        return Report::asleep();
    }
    pods.retain(|pod| !pod.has_ended() && !pod.is_deleted());
    if pods.is_empty() {
        return without_pods(ask, service);
    }
    let (ready, unready): (Vec<&Object>, Vec<&Object>) =
        pods.iter().copied().partition(|it| it.condition("Ready", true).is_some());
    // A workload knows what its pods cannot, such as which revision is current.
    let owners: BTreeMap<_, _> =
        unready.iter().filter_map(|pod| workload_of(ask, pod)).map(|it| (&it.id, it)).collect();
    let report: Report = owners.values().map(|owner| ask.examine(owner)).collect();
    let report = if report.findings.is_empty() { workload::sample(ask, &pods) } else { report };
    let mismatch =
        named_port(service, &pods).or_else(|| numbered_port(ask, service, ready.first()?));
    let report = Report::from_iter(mismatch).and(report);
    let is_unplaced =
        service.text("spec.type") == "LoadBalancer" && !service.has("status.loadBalancer.ingress");
    if report.is_well() && is_unplaced {
        return unexplained(
            ask,
            service,
            ask.since(service.created()),
            "it has no external address",
        );
    }
    report
}

fn workload_of<'a>(ask: &Inquiry<'a>, pod: &Object) -> Option<&'a Object> {
    let owner = |of: &Object| {
        let owner =
            Subject::referred(of.items("metadata.ownerReferences").first()?, of.namespace());
        let is_known = owner.kind == "ReplicaSet" || WORKLOADS.contains(&owner.kind.as_str());
        is_known.then(|| ask.lookup(&owner).found())?
    };
    owner(pod).map(|first| owner(first).unwrap_or(first))
}

fn without_pods<'a>(ask: &Inquiry<'a>, service: &'a Object) -> Report {
    let selector = service.at("spec.selector");
    let kinds = WORKLOADS.iter().chain(&["ReplicationController", "ReplicaSet", "Job"]);
    let mut workloads: Vec<_> =
        kinds.flat_map(|kind| ask.known(kind, service.namespace())).collect();
    workloads.retain(|it| it.id.kind != "ReplicaSet" || !it.has("metadata.ownerReferences"));
    let template = |it: &'a Object| (it, it.at("spec.template.metadata.labels"));
    let templates = workloads.iter().copied().map(template);
    let meant: Vec<_> = templates.clone().filter(|(_, labels)| carries(labels, selector)).collect();
    if !meant.is_empty() {
        return meant.iter().map(|(workload, _)| ask.examine(workload)).collect();
    }
    // The Service of one replica of a StatefulSet selects a label that its template lacks.
    let replica = selector["statefulset.kubernetes.io/pod-name"].text("").rsplit_once('-');
    let set = replica.and_then(|(set, _)| ask.get("StatefulSet", service.namespace(), set).found());
    if let Some(report) =
        set.map(|set| ask.examine(set)).filter(|it| it.state != crate::State::Healthy)
    {
        return report;
    }

    let pods = ask.known("Pod", service.namespace()).into_iter().filter(|pod| !pod.has_ended());
    let candidates = pods.map(|pod| (pod, pod.labels())).chain(templates);
    let likeness = |labels: &Value| -> usize {
        let score = |(key, wanted): (&str, &Value)| match &labels[key] {
            label if label == wanted => 4,
            label if candor_api::nearest(wanted.text(""), label.as_str()).is_some() => 3,
            _ if labels.entries("").any(|(_, label)| label == wanted) => 2,
            label => usize::from(!label.is_null()),
        };
        selector.entries("").map(score).sum()
    };
    let nearest =
        candidates.max_by_key(|(_, labels)| likeness(labels)).filter(|it| likeness(it.1) > 0);
    let mut finding = Finding::new(
        Code::SelectorMatchesNothing,
        format!("no pod has the labels that {service} selects"),
    )
    .quote(format!("selector: {}", pairs(selector)))
    .transient_if(ask.since(service.created()) < REACTION);
    let Some((nearest, labels)) = nearest else {
        return finding
            .fix("deploy the workload in this namespace, or correct the selector")
            .into();
    };
    for (key, wanted) in selector.entries("").filter(|(key, wanted)| labels[key] != **wanted) {
        finding = match labels[key].as_str() {
            Some(label) => finding
                .quote(format!(
                    "{nearest} is nearest, with {key}={label} in place of {key}={}",
                    plain(wanted)
                ))
                .fix(format!("select {key}={label}, or change the pods' label")),
            None => finding
                .quote(format!(
                    "{nearest} is nearest, but has no label {key}, only {}",
                    pairs(labels)
                ))
                .fix(format!("remove {key} from the selector, or add it to the pods")),
        };
    }
    if likeness(labels) < 2 {
        finding = finding.fix("deploy the workload that it selects, or correct the selector");
    }
    finding.into()
}

fn declared(pod: &Object) -> impl Iterator<Item = &Value> {
    let containers = pod.items("spec.containers").iter().chain(pod.items("spec.initContainers"));
    containers.flat_map(|container| container.items("ports"))
}

fn named_port(service: &Object, pods: &[&Object]) -> Option<Finding> {
    let is_declared =
        |name: &str| pods.iter().any(|pod| declared(pod).any(|it| it.text("name") == name));
    let mut names =
        service.items("spec.ports").iter().filter_map(|port| port["targetPort"].as_str());
    let name = names.find(|name| !is_declared(name))?;
    let ports = declared(pods.first()?)
        .map(|it| format!("{} {}", it.text("name"), it.count("containerPort")));
    let ports = join(ports, ", ");
    let summary = format!("{service} targets a port named {name:?}, which its pods do not declare");
    let line =
        format!("the pods declare: {}", if ports.is_empty() { "no ports" } else { ports.trim() });
    Some(Finding::new(Code::TargetPortMismatch, summary).quote(line))
}

/// A port need not be declared, so a number is wrong only if the pod says that it listens elsewhere.
fn numbered_port(ask: &Inquiry, service: &Object, pod: &Object) -> Option<Finding> {
    let targets = service.items("spec.ports").iter().map(|port| port.number("targetPort"));
    let targets = targets.collect::<Option<Vec<_>>>()?;
    let is_in = |text: &str| {
        let mut numbers =
            text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
        numbers.any(|number| targets.contains(&number))
    };
    let containers = Container::all(pod);
    let is_in_spec = |it: &Container| {
        let probes =
            ["readinessProbe", "livenessProbe", "startupProbe"].map(|probe| &it.spec[probe]);
        it.declared_ports().any(|port| targets.contains(&port))
            || is_in(&it.invocation())
            || probes.iter().flat_map(|it| it.entries("")).any(|(_, it)| is_in(&plain(&it["port"])))
    };
    // A survey reads no log of a healthy pod on so slight a suspicion.
    if ask.is_survey || targets.is_empty() || containers.iter().any(is_in_spec) {
        return None;
    }
    let mut listeners = Vec::new();
    for container in containers.iter().filter(|container| !container.blocks_start()) {
        let log = container.log(ask, false);
        // A silent container, or one whose log names the port, may well be serving it.
        if log.latest(usize::MAX).any(is_in)
            || (log.listening().is_empty() && !container.spec.has("ports"))
        {
            return None;
        }
        listeners.extend(log.listening());
    }
    let files = pod.items("spec.volumes").iter().map(|volume| volume.text("configMap.name"));
    let mut files = files.filter_map(|name| ask.get("ConfigMap", pod.namespace(), name).found());
    let listener =
        listeners.last().filter(|_| !files.any(|it| is_in(&it.at("data").to_string())))?;
    let (targets, port) = (join(&targets, ", "), listener.port);
    let summary = format!("{service} targets port {targets}, but its pods listen on {port}");
    let finding = Finding::new(Code::TargetPortMismatch, summary).quote(log_line(listener.line));
    Some(finding.fix(format!("set targetPort to {port}")).inferred())
}

pub(super) fn ingress<'a>(ask: &Inquiry<'a>, ingress: &'a Object) -> Report {
    let paths = ingress.items("spec.rules").iter().flat_map(|rule| rule.items("http.paths"));
    let backends = paths
        .map(|path| path.at("backend.service"))
        .chain([ingress.at("spec.defaultBackend.service")]);
    let backends: Report =
        backends.filter(|it| !it.is_null()).map(|it| backend(ask, ingress, it)).collect();
    let secrets = ingress.items("spec.tls").iter().map(|tls| tls.text("secretName"));
    let absent = secrets.filter(|name| ask.get("Secret", ingress.namespace(), name).is_absent());
    let certificates = absent.map(|name| {
        Finding::new(Code::ConfigMissing, format!("secret/{name} does not exist"))
            .quote("spec.tls names it for the certificate")
            .fix(format!("create secret/{name}, or see why the certificate's issuer has not"))
            .transient()
    });
    backends.and(certificates.collect::<Report>()).and(unclaimed(ask, ingress))
}

fn backend<'a>(ask: &Inquiry<'a>, ingress: &Object, backend: &Value) -> Report {
    let name = backend.text("name");
    let service = match ask.get("Service", ingress.namespace(), name) {
        Lookup::Found(service) => service,
        Lookup::Unknown => return Report::unknown(format!("service/{name} was not read")),
        // The AWS load balancer controller's way to name an action, and no Service.
        Lookup::Absent if backend.text("port.name") == "use-annotation" => {
            return Report::healthy();
        }
        Lookup::Absent => {
            let services = ask.known("Service", ingress.namespace());
            let hint = suggestion(name, services.iter().map(|service| service.name()));
            return Finding::new(
                Code::IngressBackendMissing,
                format!("its backend service/{name} does not exist"),
            )
            .quote(format!("{ingress} routes to it"))
            .fix(format!("create the Service, or correct the backend{hint}"))
            .into();
        }
    };
    let (field, wanted) = match backend.at("port.number") {
        Value::Null => ("name", backend.at("port.name")),
        number => ("port", number),
    };
    let ports = service.items("spec.ports");
    if ports.iter().any(|port| port[field] == *wanted)
        || service.text("spec.type") == "ExternalName"
    {
        return ask.examine(service);
    }
    let offered =
        join(ports.iter().map(|it| format!("{} {}", it.count("port"), it.text("name"))), ", ");
    Finding::new(
        Code::IngressBackendMissing,
        format!("its backend {service} has no port {}", plain(wanted)),
    )
    .quote(format!("the Service's ports: {offered}"))
    .fix("name one of the Service's own ports, not its targetPort")
    .into()
}

fn unclaimed(ask: &Inquiry, ingress: &Object) -> Report {
    if !ingress.items("status.loadBalancer.ingress").is_empty() {
        return Report::healthy();
    }
    let Some(classes) = ask.list("IngressClass", "") else {
        return Report::unknown(format!(
            "{ingress} has no address, and the IngressClasses were not read"
        ));
    };
    let named = ingress.at("spec.ingressClassName").as_str();
    let name = named.unwrap_or(ingress.annotation("kubernetes.io/ingress.class"));
    let is_default =
        |class: &Object| class.annotation("ingressclass.kubernetes.io/is-default-class") == "true";
    // Not every controller publishes an address, so a class that exists gets the benefit of the doubt.
    if classes.iter().any(|class| class.name() == name || (name.is_empty() && is_default(class))) {
        return Report::unknown(format!(
            "{ingress} has a class, but its controller has published no address"
        ));
    }
    let summary = match name {
        "" => "it names no IngressClass, and none is the default".to_owned(),
        _ => format!("its IngressClass {name:?} does not exist"),
    };
    let fix = match classes.as_slice() {
        [] => "install an ingress controller, as the cluster has no IngressClass".to_owned(),
        _ => {
            format!("set ingressClassName to {}", join(classes.iter().map(|it| it.name()), " or "))
        }
    };
    let finding =
        Finding::new(Code::IngressUnclaimed, summary).quote("status.loadBalancer is empty");
    finding.fix(fix).inferred_if(named.is_none()).into()
}

pub(super) fn api_service<'a>(ask: &Inquiry<'a>, api: &'a Object) -> Report {
    let Some(unavailable) = api.condition("Available", false) else { return Report::healthy() };
    let (namespace, name) = (api.text("spec.service.namespace"), api.text("spec.service.name"));
    let backend = ask.get("Service", namespace, name).found().map(|it| ask.examine(it));
    let line = condition_line(unavailable);
    match backend.filter(Report::is_stuck) {
        Some(backend) => backend.noting(line),
        None => super::cause_unknown(ask, api, &line).into(),
    }
}
