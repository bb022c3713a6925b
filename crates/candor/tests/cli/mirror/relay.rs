//! Several mirrors, and peers that let them down.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use candor_mirror::Config;
use serde_json::json;

use super::support::{Answer, Blob, Mirror, Registry, Server, ask, reply, until};

const SIZE: usize = 4_000_000;
const HALF: usize = SIZE / 2;

/// A peer that says it has the whole blob, and leaves the body to `send`.
fn false_peer(
    address: SocketAddr,
    blob: &Blob,
    send: impl Fn(&mut TcpStream, &[u8]) -> io::Result<()> + Send + Sync + 'static,
) -> Server {
    let (bytes, size) = (blob.bytes.clone(), blob.bytes.len());
    let holding = json!({"size": size, "have": size, "discards": 0, "lagging": false}).to_string();
    Server::start(address, move |asked, stream| {
        if asked.path.starts_with("/peer/") {
            return reply(stream, "200 OK", &holding);
        }
        asked.begin(stream, &bytes, "").and_then(|body| send(stream, body))
    })
}

/// Starts a pull on each in turn, so each finds the one before it at work.
fn line_up<const N: usize>(mirrors: &[Mirror; N], blob: &Blob, length: usize) -> [Answer; N] {
    mirrors.each_ref().map(|mirror| {
        let mut answer = mirror.get(&blob.path());
        answer.reach(length);
        answer
    })
}

#[test]
fn an_image_leaves_the_registry_once_and_is_relayed_while_it_arrives() {
    let blob = Blob::of_size(SIZE);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<5>());
    let manifest = registry.tag("v1", &[&blob]);
    let mirrors = nodes.map(|node| Mirror::start(node, &registry, &nodes, ""));
    registry.set(|state| state.gate = Some(0));
    // The last one first, which is the worst order.
    let pull = |mirror: &Mirror| {
        mirror.get("/v2/app/manifests/v1").is(&manifest);
        mirror.get(&blob.path())
    };
    let mut answers: Vec<_> = mirrors.iter().rev().map(pull).collect();
    for (mirror, before) in mirrors[1..].iter().zip(nodes) {
        until("the chain to close", || mirror.progress()[0]["source"] == format!("peer {before}"));
    }
    registry.set(|state| state.gate = Some(HALF));
    answers.iter_mut().for_each(|answer| answer.reach(HALF));
    registry.set(|state| state.gate = None);
    answers.into_iter().for_each(|answer| answer.is(&blob));
    assert_eq!((registry.downloads(&blob), registry.downloads(&manifest)), (vec![0], vec![0]));
}

#[test]
fn of_the_nodes_that_do_not_want_a_blob_only_the_first_fetches_it() {
    let blob = Blob::of_size(SIZE);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<4>());
    let mirrors = nodes.map(|node| Mirror::start(node, &registry, &nodes, ""));
    mirrors[3].pulls(&blob);
    mirrors[1].pulls(&blob);
    assert_eq!(mirrors.each_ref().map(|mirror| mirror.holds(&blob)), [true, true, false, true]);
    assert_eq!((registry.downloads(&blob), mirrors[0].progress()), (vec![0], json!([])));
}

#[test]
fn when_peers_die_the_next_resumes_at_its_offset_and_the_rest_stay_behind_it() {
    let blob = Blob::of_size(SIZE);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<5>());
    let mut mirrors = nodes.map(|node| Mirror::start(node, &registry, &nodes, ""));
    registry.set(|state| state.gate = Some(HALF));
    let [_, second, _, fourth, fifth] = line_up(&mirrors, &blob, HALF);
    mirrors[0].kill();
    mirrors[2].kill();
    registry.set(|state| state.gate = None);
    [second, fourth, fifth].into_iter().for_each(|answer| answer.is(&blob));
    assert_eq!(registry.downloads(&blob), [0, HALF]);
    assert_eq!(mirrors[3].received("peer"), SIZE);
}

#[test]
fn silent_peers_are_passed_over() {
    let blob = Blob::of_size(SIZE);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<4>());
    let _never_accepting = [nodes[1], nodes[2]].map(|node| TcpListener::bind(node).unwrap());
    let [first, last] = [nodes[0], nodes[3]].map(|node| Mirror::start(node, &registry, &nodes, ""));
    last.pulls(&blob);
    assert!(first.holds(&blob) && last.log().contains("gave no answer"));
    assert_eq!(registry.downloads(&blob), [0]);
}

#[test]
fn a_slow_peer_is_left_by_the_next_node_alone() {
    let blob = Blob::of_size(SIZE);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<4>());
    let _slow = false_peer(nodes[0], &blob, |stream, body| {
        body.chunks(1000).try_for_each(|chunk| {
            thread::sleep(Duration::from_millis(100));
            stream.write_all(chunk)
        })
    });
    let mirrors = [1, 2, 3].map(|place| Mirror::start(nodes[place], &registry, &nodes, ""));
    line_up(&mirrors, &blob, 1).into_iter().for_each(|answer| answer.is(&blob));
    assert!(matches!(registry.downloads(&blob)[..], [1..SIZE]), "{:?}", registry.downloads(&blob));
    let detours = mirrors.each_ref().map(|mirror| mirror.metric(r#"detours_total{reason="slow"}"#));
    assert_eq!(detours, [1, 0, 0]);
}

#[test]
fn a_forgery_costs_one_download_from_the_registry_and_completes_no_answer() {
    let blob = Blob::of_size(SIZE);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<4>());
    let go_on = Arc::new(Barrier::new(2));
    let waiting = Arc::clone(&go_on);
    let _forger = false_peer(nodes[0], &blob, move |stream, body| {
        stream.write_all(&vec![0; HALF])?;
        waiting.wait();
        stream.write_all(&body[HALF..])
    });
    let mirrors = [1, 2, 3].map(|place| Mirror::start(nodes[place], &registry, &nodes, ""));
    let answers = line_up(&mirrors, &blob, HALF);
    go_on.wait();
    assert!(answers.into_iter().all(|answer| answer.finish().is_none()));
    mirrors.iter().for_each(|mirror| mirror.pulls(&blob));
    assert_eq!(registry.downloads(&blob), [0]);
    assert_eq!(
        mirrors.each_ref().map(|mirror| mirror.metric("digest_mismatches_total")),
        [1, 0, 0]
    );
}

#[test]
fn nodes_with_different_lists_never_wait_in_a_circle() {
    let blobs: Vec<_> = (100_000..100_012).map(Blob::of_size).collect();
    let registry = Registry::with(&blobs.iter().collect::<Vec<_>>());
    let [a, b, c, d] = blobs[0].chain();
    let mirrors = [
        Mirror::start(a, &registry, &[b], ""),
        Mirror::start(b, &registry, &[b, c], ""),
        Mirror::start(c, &registry, &[d, a], ""),
        // It takes itself for another, so it also finds itself among its peers.
        Mirror::start(
            d,
            &registry,
            &[a, b, c, d],
            &format!("--advertise {}", blobs[0].chain::<1>()[0]),
        ),
    ];
    registry.set(|state| state.gate = Some(0));
    let ask_all = |blob| mirrors.iter().map(move |mirror| (blob, mirror.get(&Blob::path(blob))));
    let answers: Vec<_> = blobs.iter().flat_map(ask_all).collect();
    registry.set(|state| state.gate = None);
    answers.into_iter().for_each(|(blob, answer)| answer.is(blob));
}

#[test]
fn in_an_outage_a_blob_comes_from_any_peer_and_a_tag_from_none() {
    let blob = Blob::of_size(SIZE);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<2>());
    let manifest = registry.tag("v1", &[&blob]);
    let mut holder = Mirror::start(nodes[1], &registry, &nodes, "");
    holder.get("/v2/app/manifests/v1").is(&manifest);
    holder.pulls(&blob);
    holder.restart();
    registry.set(|state| state.instead = Some("503 Service Unavailable".into()));
    let newcomer = Mirror::start(nodes[0], &registry, &nodes, "");
    until("the peer's copy", || newcomer.get(&blob.path()).finish().as_ref() == Some(&blob.bytes));
    assert_eq!(newcomer.get("/v2/app/manifests/v1").status, 502);
    assert_eq!(ask(holder.address, "GET", "/v2/app/manifests/v1", &["Candor-Rank: 1"]).status, 404);
}

#[test]
fn a_peer_without_room_is_passed_over() {
    let blob = Blob::of_size(SIZE);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<3>());
    let _full = Mirror::start(nodes[0], &registry, &nodes, "--store-size 1M");
    for mirror in
        [1, 2].map(|place| Mirror::start(nodes[place], &registry, &nodes, "")).iter().rev()
    {
        mirror.pulls(&blob);
    }
    assert_eq!(registry.downloads(&blob), [0]);
}

#[test]
fn a_small_blob_takes_the_short_way_through_the_junctions() {
    let blob = Blob::of_size(1000);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<6>());
    let mirrors = nodes.map(|node| Mirror::start(node, &registry, &nodes, ""));
    mirrors[5].pulls(&blob);
    let holders: Vec<_> = (0..6).filter(|&place| mirrors[place].holds(&blob)).collect();
    assert_eq!((holders, registry.downloads(&blob)), (vec![0, 1, 5], vec![0]));
}

#[test]
fn a_peer_that_joins_the_list_is_used_from_then_on() {
    let [before, after] = [1000, 1001].map(Blob::of_size);
    let (registry, [joining, own]) = (Registry::with(&[&before, &after]), after.chain());
    let peer = Mirror::start(joining, &registry, &[], "");
    let (list, peers) = tokio::sync::watch::channel(vec![own]);
    let (store, registries) = (tempfile::tempdir().unwrap(), registry.client(&[]));
    let config = Config {
        store: store.path().into(),
        store_bytes: 1 << 20,
        registries,
        peers,
        address: own,
    };
    let (mirror, listener) =
        (candor_mirror::Mirror::open(config).unwrap(), TcpListener::bind(own).unwrap());
    listener.set_nonblocking(true).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    thread::spawn(move || {
        runtime.block_on(async { mirror.serve(listener.try_into().unwrap()).await })
    });
    ask(own, "GET", &before.path(), &[]).is(&before);
    list.send(vec![own, joining]).unwrap();
    ask(own, "GET", &after.path(), &[]).is(&after);
    assert_eq!((peer.holds(&before), peer.holds(&after)), (false, true));
}
