//! One mirror, as a client sees it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;

use super::support::{Blob, Mirror, Registry, ask, until};

#[test]
fn readers_get_headers_at_once_and_share_one_download_as_it_arrives() {
    let blob = Blob::of_size(3_000_000);
    let registry = Registry::with(&[&blob]);
    let mirror = Mirror::alone(&registry, "");
    registry.set(|state| state.gate = Some(0));
    let mut answers: Vec<_> = (0..5).map(|_| mirror.get(&blob.path())).collect();
    assert_eq!(answers[0].header("docker-content-digest"), blob.digest.to_string());
    registry.set(|state| state.gate = Some(1_000_000));
    answers.iter_mut().for_each(|answer| answer.reach(1_000_000));
    assert!(!mirror.holds(&blob));
    registry.set(|state| state.gate = None);
    answers.into_iter().for_each(|answer| answer.is(&blob));
    mirror.pulls(&blob);
    assert_eq!(registry.downloads(&blob), [0]);
}

#[test]
fn ranges_work_cold_warm_and_past_the_store() {
    let (blob, empty) = (Blob::of_size(2_000_000), Blob::of_size(0));
    let registry = Registry::with(&[&blob, &empty]);
    for flags in ["", "--store-size 1M"] {
        let mirror = Mirror::alone(&registry, flags);
        let ranged =
            |range| ask(mirror.address, "GET", &blob.path(), &[&format!("Range: bytes={range}")]);
        for (range, start, end) in [
            ("5-99999", 5, 100_000),
            ("1500000-", 1_500_000, 2_000_000),
            ("-1", 1_999_999, 2_000_000),
        ] {
            let answer = ranged(range);
            let described = format!("bytes {start}-{}/2000000", end - 1);
            assert_eq!((answer.status, answer.header("content-range")), (206, &*described));
            assert!(answer.finish().unwrap() == blob.bytes[start..end], "{range}");
        }
        assert_eq!(ranged("2000000-").status, 416);
        assert_eq!(
            ask(mirror.address, "HEAD", &blob.path(), &[]).header("content-length"),
            "2000000"
        );
        mirror.pulls(&empty);
        assert_eq!(mirror.holds(&blob), flags.is_empty());
    }
}

#[test]
fn a_download_that_breaks_resumes_even_where_ranges_are_ignored() {
    let blob = Blob::of_size(1_000_000);
    for is_minimal in [false, true] {
        let registry = Registry::with(&[&blob]);
        let manifest = registry.tag("v1", &[&blob]);
        registry.set(|state| (state.cut, state.is_minimal) = (Some(400_000), is_minimal));
        let mirror = Mirror::alone(&registry, "");
        mirror.get("/v2/app/manifests/v1").is(&manifest);
        mirror.pulls(&blob);
        assert_eq!(registry.downloads(&blob), [0, 400_000]);
    }
}

#[test]
fn a_bad_blob_never_ends_as_a_whole_answer_and_is_not_kept() {
    let blob = Blob::of_size(2_000_000);
    let registry = Registry::with(&[&blob]);
    registry.set(|state| state.content.get_mut(&blob.path()).unwrap().bytes[7] ^= 1);
    for flags in ["", "--store-size 1M"] {
        let mirror = Mirror::alone(&registry, flags);
        registry.set(|state| state.gate = Some(0));
        let answers = [
            mirror.get(&blob.path()),
            ask(mirror.address, "GET", &blob.path(), &["Range: bytes=0-99"]),
        ];
        registry.set(|state| state.gate = Some(1_000_000));
        until("half of it to arrive", || mirror.received("registry") >= 1_000_000);
        registry.set(|state| state.gate = None);
        assert!(answers.into_iter().all(|answer| answer.finish().is_none()));
        assert!(!mirror.holds(&blob));
        assert!(mirror.log().contains("the registry sent bytes"));
    }
}

#[test]
fn a_tag_refreshes_and_survives_an_outage_and_a_restart_but_not_its_deletion() {
    let blob = Blob::of_size(1000);
    let registry = Registry::with(&[&blob]);
    let (mut mirror, path) = (Mirror::alone(&registry, ""), "/v2/app/manifests/latest");
    let old = registry.tag("latest", &[]);
    mirror.get(path).is(&old);
    let new = registry.tag("latest", &[&blob]);
    until("the new image", || {
        mirror.get(path).header("docker-content-digest") == new.digest.to_string()
    });
    let media_type = mirror.get(path).header("content-type").to_owned();
    mirror.pulls(&blob);

    registry.set(|state| state.instead = Some("503 Service Unavailable".into()));
    mirror.restart();
    assert_eq!(mirror.get(path).header("content-type"), media_type);
    mirror.get(path).is(&new);
    mirror.pulls(&blob);
    assert_eq!(mirror.get("/v2/app/manifests/other").status, 502);
    assert_eq!(mirror.get("/v2/app/manifests/other?ns=test.example").status, 404);

    registry.set(|state| state.instead = Some("404 Not Found".into()));
    until("the tag to go", || mirror.get(path).status == 404);
    registry.set(|state| state.instead = Some("429 Too Many Requests".into()));
    mirror.restart();
    assert_eq!(mirror.get(path).status, 502);
}

#[test]
fn progress_counts_an_image_without_the_layers_that_the_client_has() {
    let [had, first, second] = [100_000, 2_000_000, 500_000].map(Blob::of_size);
    let registry = Registry::with(&[&had, &first, &second]);
    let manifest = registry.tag("v1", &[&had, &first, &second]);
    let mirror = Mirror::alone(&registry, "");
    mirror.get("/v2/app/manifests/v1").is(&manifest);
    registry.set(|state| state.gate = Some(1_000_000));
    let mut answer = mirror.get(&first.path());
    answer.reach(1_000_000);
    let pull: candor_mirror::Pull = serde_json::from_value(mirror.progress()[0].take()).unwrap();
    assert_eq!((pull.bytes, pull.total_bytes, &*pull.source), (1_000_000, 2_500_000, "registry"));
    assert_eq!(pull.seconds_left, Some(1_500_000_u64.div_ceil(pull.bytes_per_second)));
    assert!(pull.is_of("test.example/app:v1") && !pull.is_of("test.example/app"));
    assert!(pull.is_of(&format!("test.example/app@{}", manifest.digest)));
    let series = r#"pull_size_bytes{repository="test.example/app",source="registry"}"#;
    assert_eq!(mirror.metric(series), 2_500_000);
    registry.set(|state| state.gate = None);
    answer.is(&first);
    until("the pull to be unlisted", || mirror.progress() == json!([]));
    assert_eq!(mirror.metric(series), 0);
}

#[test]
fn readers_that_stall_hold_up_nobody_and_cost_no_memory() {
    let (small, large) = (Blob::of_size(1_000_000), Blob::of_size(64_000_000));
    let registry = Registry::with(&[&small, &large]);
    let mirror = Mirror::alone(&registry, "");
    mirror.pulls(&small);
    let before = mirror.peak_memory();
    let mut stalled: Vec<_> = (0..16).map(|_| mirror.get(&large.path())).collect();
    mirror.pulls(&large);
    assert!(mirror.peak_memory() < before + 16_000_000, "{before} to {}", mirror.peak_memory());
    stalled.remove(0).is(&large);
}

#[test]
fn a_connection_serves_request_after_request_and_refuses_nonsense() {
    let mirror = Mirror::alone(&Registry::with(&[]), "");
    let statuses = |requests: &str| {
        let (mut stream, mut text) = (TcpStream::connect(mirror.address).unwrap(), String::new());
        stream.write_all(requests.as_bytes()).unwrap();
        stream.read_to_string(&mut text).unwrap();
        text.split("HTTP/1.1 ").skip(1).map(|answer| &answer[..3]).collect::<Vec<_>>().join(" ")
    };
    let get = "GET /v2/ HTTP/1.1\r\n\r\n";
    assert_eq!(
        statuses(&format!("{get}HEAD /x HTTP/1.1\r\n\r\nGET /readyz HTTP/1.0\r\n\r\n")),
        "200 404 200"
    );
    assert_eq!(statuses(&format!("PUT /v2/ HTTP/1.1\r\nContent-Length: 21\r\n\r\n{get}")), "405");
    assert_eq!(statuses("\u{16}\u{3}\u{1}hello"), "400");
}

#[test]
fn each_mistake_in_the_flags_says_what_to_do() {
    let running = Mirror::alone(&Registry::with(&[]), "");
    for (flags, words) in [
        ("--listen 127.0.0.1:0 --upstream a --peer node-1:5050", "an IP address and a port"),
        ("--listen 127.0.0.1:0 --upstream https://a.example", "such as ghcr.io"),
        ("--listen 127.0.0.1:0 --upstream a b a", "names a twice"),
        ("--listen 127.0.0.1:0 --upstream a --store-size 10GB", "such as 500Mi"),
        ("--listen 127.0.0.1:0 --upstream a", "another mirror is using the store"),
        (&format!("--listen {} --upstream a", running.address), "choose another --listen"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_candor"));
        command.arg("mirror").args(flags.split(' ')).arg("--store").arg(running.store(""));
        let output = command.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && stderr.contains(words), "{flags}: {stderr}");
    }
}
