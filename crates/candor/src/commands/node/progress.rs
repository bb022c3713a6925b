//! Tells each waiting pod how far its image is, in an Event of its own namespace.
//!
//! That reaches whoever may view the pod, the operator and saved snapshots alike, and shows nobody
//! an image that their own pod does not name.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use candor_api::causes;
use candor_mirror::{Mirror, Pull};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::NAME;

/// A quicker pull costs the API server nothing.
const QUICK: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(10);
const PODS_IN_A_ROUND: usize = 10;

pub(super) async fn report(
    client: Client,
    node: &str,
    mirror: &Mirror,
    peers: watch::Receiver<Vec<SocketAddr>>,
) {
    let (mut ages, mut next_round) = (Ages::default(), Instant::now());
    loop {
        sleep(TICK).await;
        let slow = ages.slow(mirror.pulls(), Instant::now());
        if slow.is_empty() || Instant::now() < next_round {
            continue;
        }
        match timeout(PATIENCE, round(&client, node, &slow)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                tracing::warn!(error = causes(&error), "cannot list the waiting pods")
            }
            Err(_) => tracing::warn!("cannot report progress: the API server does not answer"),
        }
        next_round = Instant::now() + pause(peers.borrow().len());
    }
}

/// Longer in a large cluster, whose nodes may all be pulling at once.
fn pause(nodes: usize) -> Duration {
    Duration::from_secs((nodes as u64 / 50).clamp(2, 20))
}

/// For each pull, when it was first seen and whether it has proved slow.
#[derive(Default)]
struct Ages(HashMap<(String, Vec<String>), (Instant, bool)>);

impl Ages {
    fn slow(&mut self, mut pulls: Vec<Pull>, now: Instant) -> Vec<Pull> {
        let mut earlier = std::mem::take(&mut self.0);
        pulls.retain(|pull| {
            let key = (pull.repository.clone(), pull.references.clone());
            let (since, was_slow) = earlier.remove(&key).unwrap_or((now, false));
            let is_slow = was_slow || (now - since >= QUICK && pull.bytes < pull.total_bytes);
            self.0.insert(key, (since, is_slow));
            is_slow
        });
        pulls
    }
}

async fn round(client: &Client, node: &str, pulls: &[Pull]) -> kube::Result<()> {
    let waiting = format!("spec.nodeName={node},status.phase=Pending");
    let waiting = ListParams::default().fields(&waiting).match_any();
    let pods = Api::<Pod>::all(client.clone()).list(&waiting).await?.items;
    for event in events(pods, pulls, Timestamp::now()) {
        let [namespace, name] =
            ["namespace", "name"].map(|key| event["metadata"][key].as_str().unwrap_or_default());
        let events = Api::<Event>::namespaced(client.clone(), namespace);
        let forced = PatchParams::apply(NAME).force();
        // One namespace's quota or policy must not silence the others.
        if let Err(error) = events.patch(name, &forced, &Patch::Apply(&event)).await {
            tracing::warn!(namespace, error = causes(&error), "cannot report a pull's progress");
        }
    }
    Ok(())
}

/// Each workload's oldest pod comes first, as that is the one that `why` looks into.
fn events(mut pods: Vec<Pod>, pulls: &[Pull], now: Timestamp) -> Vec<Value> {
    pods.sort_by_cached_key(|pod| (pod.creation_timestamp(), pod.name_any()));
    let mut counts = HashMap::<_, usize>::new();
    let mut ranked = Vec::new();
    for (pod, event) in pods.iter().filter_map(|pod| Some((pod, event(pod, pulls, now)?))) {
        let owner = pod.owner_references().first().map(|owner| &owner.uid);
        let count = counts.entry((pod.namespace(), owner)).or_default();
        *count += 1;
        ranked.push((*count, event));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().take(PODS_IN_A_ROUND).map(|(_, event)| event).collect()
}

/// About the first container that waits for one of `pulls`. A pod has one, which is rewritten.
fn event(pod: &Pod, pulls: &[Pull], now: Timestamp) -> Option<Value> {
    let (spec, status, uid) = (pod.spec.as_ref()?, pod.status.as_ref()?, pod.uid()?);
    let has_started = |name: &str| {
        let all = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let mut states = all.filter(|it| it.name == name).filter_map(|it| it.state.as_ref());
        states.any(|state| state.waiting.is_none())
    };
    let first = spec.init_containers.iter().flatten().map(|it| ("initContainers", it));
    let containers = first.chain(spec.containers.iter().map(|it| ("containers", it)));
    let (field, pull) =
        containers.filter(|(_, it)| !has_started(&it.name)).find_map(|(list, container)| {
            let image = container.image.as_deref()?;
            let pull = pulls.iter().find(|pull| pull.is_of(image))?;
            Some((format!("spec.{list}{{{}}}", container.name), pull))
        })?;
    Some(json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{NAME}.{uid}"), "namespace": pod.namespace()},
        "involvedObject": {
            "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace(), "name": pod.name_any(),
            "uid": uid, "fieldPath": field,
        },
        "type": "Normal",
        "reason": candor_why::PULL_PROGRESS,
        "message": describe(pull),
        "source": {"component": NAME, "host": spec.node_name},
        "firstTimestamp": format!("{now:.0}"),
        "lastTimestamp": format!("{now:.0}"),
    }))
}

fn describe(pull: &Pull) -> String {
    let (bytes, total) = (size(pull.bytes), size(pull.total_bytes));
    let source = match pull.source.as_str() {
        "registry" => "the registry",
        "store" => "the node's store",
        peer => peer,
    };
    match pull.seconds_left {
        _ if pull.bytes >= pull.total_bytes => format!("all {total} have arrived, to be unpacked"),
        None => format!("{bytes} of {total}, and nothing is arriving from {source}"),
        Some(seconds) => {
            let left = humantime::format_duration(Duration::from_secs(seconds));
            let rate = size(pull.bytes_per_second);
            format!("{bytes} of {total} at {rate}/s from {source}, {left} left")
        }
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.2} GB", bytes as f64 / 1e9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pull(bytes: u64, seconds_left: Option<u64>) -> Pull {
        serde_json::from_value(json!({
            "repository": "docker.io/library/python", "references": ["3.12"], "source": "registry",
            "bytes": bytes, "totalBytes": 1_500_000_000, "bytesPerSecond": 16_400, "secondsLeft": seconds_left,
        }))
        .unwrap()
    }

    fn pod(namespace: &str, name: &str, image: &str) -> Pod {
        let ended = json!({
            "name": "done", "image": "", "imageID": "", "ready": true, "restartCount": 0,
            "state": {"terminated": {"exitCode": 0}},
        });
        serde_json::from_value(json!({
            "metadata": {"namespace": namespace, "name": name, "uid": name},
            "spec": {
                "initContainers": [{"name": "done", "image": "python:3.12"}],
                "containers": [{"name": "main", "image": image}],
            },
            "status": {"initContainerStatuses": [ended]},
        }))
        .unwrap()
    }

    #[test]
    fn the_figures_read_well() {
        for (bytes, left, text) in [
            (12_340_000, Some(95), "12.3 MB of 1.50 GB at 17 kB/s from the registry, 1m 35s left"),
            (0, None, "0 kB of 1.50 GB, and nothing is arriving from the registry"),
            (1_500_000_000, None, "all 1.50 GB have arrived, to be unpacked"),
        ] {
            assert_eq!(describe(&pull(bytes, left)), text);
        }
    }

    #[test]
    fn only_those_that_wait_for_the_image_hear_of_it_and_none_crowds_out_another() {
        let crowd = (0..50).map(|number| pod("crowd", &format!("a{number}"), "python:3.12"));
        let others = [pod("lone", "z", "docker.io/python:3.12"), pod("other", "b", "python:3.11")];
        let events = events(crowd.chain(others).collect(), &[pull(1, None)], Timestamp::UNIX_EPOCH);
        let told: Vec<_> = events.iter().map(|event| &event["metadata"]["namespace"]).collect();
        assert_eq!(told, [&["crowd", "lone"][..], &["crowd"; PODS_IN_A_ROUND - 2]].concat());
        assert_eq!(events[1]["involvedObject"]["fieldPath"], "spec.containers{main}");
    }

    #[test]
    fn a_quick_pull_is_never_reported_and_a_slow_one_to_its_end() {
        let all = 1_500_000_000;
        for (bytes, expected) in [([0, all, all, all], [0; 4]), ([0, 1, 2, all], [0, 0, 1, 1])] {
            let (mut ages, start) = (Ages::default(), Instant::now());
            let reported = [0, 1, 2, 3].map(|step| {
                ages.slow(vec![pull(bytes[step], None)], start + QUICK / 2 * step as u32).len()
            });
            assert_eq!(reported, expected);
        }
    }
}
