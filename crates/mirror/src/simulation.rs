//! A simulation of a cold start in a large cluster. To see its figures:
//!
//! ```sh
//! cargo test -p candor-mirror simulation -- --nocapture
//! ```
//!
//! Sources are chosen and changed by the code of [`crate::order`]. The network is a model: bytes
//! are a fluid, each host has one link, each hop takes one step, and nothing fails.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};

use candor_registry::Digest;

use crate::order::{Order, Presence, RUN, Stop, Walk, is_worth_following, rank};
use crate::sources::pauses_between_checks;

const NODES: usize = 2000;
const LAYERS: [u64; 6] = [30_000_000, 180_000_000, 8_000_000, 110_000_000, 2_000_000, 70_000_000];
const IMAGE_BYTES: u64 = 400_000_000;
const STEPS_A_SECOND: usize = 10;
/// 40 Mbit/s, each way.
const LINK_BYTES_A_STEP: u64 = 5_000_000 / STEPS_A_SECOND as u64;
const LAYERS_AT_ONCE: usize = 3;
/// Nodes start their pulls within this many steps of each other.
const START_SPREAD: usize = 2 * STEPS_A_SECOND;
/// The host after the last node.
const REGISTRY: usize = NODES;

struct Layer {
    size: u64,
    lines: Vec<Vec<(usize, Stop)>>,
    /// By host, once it has started on this layer.
    have: Vec<Option<u64>>,
    source: Vec<usize>,
    /// The checks made since the source was chosen, and the steps until the next.
    checks: Vec<(usize, usize)>,
}

impl Layer {
    fn new(digest: Digest, size: u64) -> Self {
        let address = |node| SocketAddr::from((Ipv4Addr::from(0x0a00_0000 + node as u32), 5050));
        let peers: Vec<_> = (0..NODES).map(address).collect();
        let numbers: HashMap<_, _> = peers.iter().copied().zip(0..).collect();
        let order = Order::new(&digest, &peers);
        let line = |peer: &SocketAddr| {
            let stops = order.line(rank(&digest, *peer), size);
            stops.into_iter().map(|stop| (numbers[&stop.peer], stop)).collect()
        };
        let mut have = vec![None; NODES];
        have.push(Some(size));
        let (source, checks) = (vec![REGISTRY; NODES], vec![schedule(0); NODES]);
        Self { size, lines: peers.iter().map(line).collect(), have, source, checks }
    }

    fn choose(&self, node: usize) -> usize {
        let (mut walk, line) = (Walk::default(), &self.lines[node]);
        let presence = |peer: usize| self.have[peer].map_or(Presence::Idle, |_| Presence::Active);
        let chosen = line.iter().find(|(peer, stop)| walk.ends_at(*stop, presence(*peer)));
        let chosen = chosen.or_else(|| {
            let last = walk.last_resort()?;
            line.iter().find(|(_, stop)| stop.peer == last)
        });
        chosen.map_or(REGISTRY, |(peer, _)| *peer)
    }

    /// Starts the node, and every idle one that it draws in.
    fn start(&mut self, mut node: usize) {
        while self.have[node].is_none() {
            self.have[node] = Some(0);
            self.source[node] = self.choose(node);
            node = self.source[node];
        }
    }

    fn reconsider(&mut self, node: usize, ours: u64) {
        let (made, wait) = &mut self.checks[node];
        *wait -= 1;
        if *wait > 0 {
            return;
        }
        self.checks[node] = schedule(*made + 1);
        let nearest = self.choose(node);
        let is_better =
            |theirs| nearest != self.source[node] && is_worth_following(theirs, ours, self.size);
        if self.have[nearest].is_some_and(is_better) {
            (self.source[node], self.checks[node]) = (nearest, schedule(0));
        }
    }

    fn depth(&self, node: usize) -> usize {
        let up = |&host: &usize| Some(self.source[host]).filter(|source| *source != REGISTRY);
        std::iter::successors(Some(node), up).count()
    }
}

fn schedule(made: usize) -> (usize, usize) {
    let pause = pauses_between_checks().nth(made).unwrap();
    (made, pause.as_millis() as usize * STEPS_A_SECOND / 1000)
}

#[derive(Debug)]
struct Outcome {
    seconds: f64,
    depth: usize,
    /// The most nodes that fetched one layer from one node: at one moment, and one after another.
    peak_fan_out: usize,
    total_fan_out: usize,
    /// In images.
    registry_sent: f64,
    most_uploaded: f64,
    /// What the nodes that do not want the image download, over what the others do.
    unwanted_share: f64,
}

fn simulate(wanting: usize, seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut layers = LAYERS.map(|size| Layer::new(Digest::of(&random.u64(..).to_le_bytes()), size));
    let starts: Vec<_> = (0..wanting).map(|_| random.usize(..START_SPREAD)).collect();
    let (mut uploaded, mut peak_fan_out, mut step) = (vec![0; NODES + 1], 0, 0);
    loop {
        let mut is_done = step >= START_SPREAD;
        for node in (0..wanting).filter(|&node| starts[node] <= step) {
            let missing = layers.iter_mut().filter(|layer| layer.have[node] != Some(layer.size));
            for layer in missing.take(LAYERS_AT_ONCE) {
                layer.start(node);
                is_done = false;
            }
        }
        if is_done {
            break;
        }
        peak_fan_out = peak_fan_out.max(advance(&mut layers, &mut uploaded));
        step += 1;
    }
    let images = |bytes: u64| bytes as f64 / IMAGE_BYTES as f64;
    let started =
        |layer: &Layer| (0..NODES).filter(|&node| layer.have[node].is_some()).collect::<Vec<_>>();
    let fan_out = |layer: &Layer| {
        let mut fed = vec![0; NODES + 1];
        started(layer).into_iter().for_each(|node| fed[layer.source[node]] += 1);
        fed.into_iter().max()
    };
    let depth = |layer: &Layer| started(layer).into_iter().map(|node| layer.depth(node)).max();
    let unwanted = layers.iter().flat_map(|layer| layer.have[wanting..NODES].iter().flatten());
    Outcome {
        seconds: step as f64 / STEPS_A_SECOND as f64,
        depth: layers.iter().filter_map(depth).max().unwrap(),
        peak_fan_out,
        total_fan_out: layers.iter().filter_map(fan_out).max().unwrap(),
        registry_sent: images(uploaded[REGISTRY]),
        most_uploaded: images(*uploaded[..NODES].iter().max().unwrap()),
        unwanted_share: images(unwanted.sum()) / wanting as f64,
    }
}

/// Moves one step's bytes, and returns the widest fan-out.
fn advance(layers: &mut [Layer], uploaded: &mut [u64]) -> usize {
    let (mut up, mut down) = (vec![0; NODES + 1], vec![0; NODES]);
    let (mut flows, mut widest) = (Vec::new(), 0);
    for (number, layer) in layers.iter_mut().enumerate() {
        let mut fed = vec![0; NODES + 1];
        for (node, down) in down.iter_mut().enumerate() {
            let Some(ours) = layer.have[node].filter(|have| *have < layer.size) else { continue };
            layer.reconsider(node, ours);
            let source = layer.source[node];
            let demand = layer.have[source].unwrap().saturating_sub(ours).min(LINK_BYTES_A_STEP);
            fed[source] += 1;
            widest = widest.max(fed[source]);
            up[source] += demand;
            *down += demand;
            flows.push((number, source, node, demand));
        }
    }
    for (number, source, node, demand) in flows {
        let crowd = up[source].max(down[node]).max(LINK_BYTES_A_STEP);
        let bytes = (demand * LINK_BYTES_A_STEP).div_ceil(crowd);
        *layers[number].have[node].as_mut().unwrap() += bytes;
        uploaded[source] += bytes;
    }
    widest
}

#[expect(clippy::print_stdout, reason = "the figures are the point")]
fn report(wanting: usize) -> Outcome {
    assert_eq!(LAYERS.iter().sum::<u64>(), IMAGE_BYTES);
    let lone = (IMAGE_BYTES / LINK_BYTES_A_STEP) as f64 / STEPS_A_SECOND as f64;
    let outcome = simulate(wanting, 1);
    println!(
        "simulated: {wanting} of {NODES} nodes pull 400 MB, which takes {lone} s alone: {outcome:.2?}"
    );
    assert!(outcome.registry_sent <= 1.1 && outcome.most_uploaded <= 4.0, "{outcome:?}");
    assert!(outcome.seconds <= 2.5 * lone && outcome.depth <= 7 * RUN, "{outcome:?}");
    // A junction's two runs are the most that can ever choose one node.
    assert!(outcome.total_fan_out.max(outcome.peak_fan_out) <= 2 * RUN, "{outcome:?}");
    outcome
}

#[test]
fn every_node_pulls() {
    report(NODES);
}

#[test]
fn a_tenth_pulls_and_the_rest_download_less_than_twice_as_much() {
    assert!(report(NODES / 10).unwanted_share < 2.0);
}

#[test]
fn one_node_pulls_and_draws_in_few_others() {
    assert!(report(1).unwanted_share <= 7.0);
}
