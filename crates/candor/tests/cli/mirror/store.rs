//! The cache on disk.

use std::fs;

use super::support::{Blob, Mirror, Registry, until};

#[test]
fn the_least_recently_used_blob_is_evicted_even_while_it_is_read() {
    let [read, used, new] = [12_000_000, 12_000_001, 12_000_002].map(Blob::of_size);
    let registry = Registry::with(&[&read, &used, &new]);
    let mirror = Mirror::alone(&registry, "--store-size 30M");
    mirror.pulls(&used);
    mirror.pulls(&read);
    let reader = mirror.get(&read.path());
    mirror.pulls(&used);
    mirror.pulls(&new);
    assert_eq!([&read, &used, &new].map(|blob| mirror.holds(blob)), [false, true, true]);
    let names = 3 * 4096;
    assert_eq!(mirror.metric("store_bytes"), 24_000_003 + names);
    reader.is(&read);
}

#[test]
fn after_sigkill_only_sound_blobs_are_served_and_leftovers_are_gone() {
    let [sound, damaged, cut] = [100_000, 100_001, 2_000_000].map(Blob::of_size);
    let registry = Registry::with(&[&sound, &damaged, &cut]);
    let mut mirror = Mirror::alone(&registry, "");
    mirror.pulls(&sound);
    mirror.pulls(&damaged);
    registry.set(|state| state.gate = Some(1_000_000));
    mirror.get(&cut.path()).reach(1_000_000);
    mirror.kill();
    fs::write(mirror.store("blobs").join(damaged.digest.hex()), vec![0; 100_001]).unwrap();
    fs::write(mirror.store("partial/not-ours"), "").unwrap();
    assert_eq!(fs::read_dir(mirror.store("partial")).unwrap().count(), 2);
    registry.set(|state| state.gate = None);
    mirror.restart();
    assert_eq!(fs::read_dir(mirror.store("partial")).unwrap().count(), 1);
    for (blob, downloads) in [(&sound, 1), (&damaged, 2), (&cut, 2)] {
        mirror.pulls(blob);
        assert_eq!(registry.downloads(blob).len(), downloads);
    }
}

#[test]
fn the_store_may_be_deleted_under_a_running_mirror() {
    let blob = Blob::of_size(100_000);
    let registry = Registry::with(&[&blob]);
    let mirror = Mirror::alone(&registry, "");
    mirror.pulls(&blob);
    fs::remove_dir_all(mirror.store("")).unwrap();
    mirror.pulls(&blob);
    assert!(mirror.holds(&blob));
}

#[test]
fn a_blob_that_is_overwritten_under_a_running_mirror_is_fetched_again() {
    let blob = Blob::of_size(100_000);
    let registry = Registry::with(&[&blob]);
    let mirror = Mirror::alone(&registry, "");
    mirror.pulls(&blob);
    let file = mirror.store("blobs").join(blob.digest.hex());
    let time = || file.metadata().unwrap().modified().unwrap();
    let verified = time();
    until("the file system's clock to tick", || {
        fs::write(&file, vec![0; 100_000]).unwrap();
        time() != verified
    });
    mirror.pulls(&blob);
    assert_eq!(registry.downloads(&blob), [0, 0]);
}

#[test]
fn only_so_many_readers_are_passed_through_and_the_rest_sent_to_the_registry() {
    let blob = Blob::of_size(1_100_000);
    let registry = Registry::with(&[&blob]);
    let mirror = Mirror::alone(&registry, "--store-size 1M");
    let path = format!("{}?ns=test.example", blob.path());
    registry.set(|state| state.gate = Some(0));
    let answers: Vec<_> = (0..32).map(|_| mirror.get(&path)).collect();
    let refused = mirror.get(&path);
    assert_eq!(refused.status, 404);
    assert!(refused.text().contains("32 answers are being passed through"));
    registry.set(|state| state.gate = None);
    answers.into_iter().for_each(|answer| answer.is(&blob));
    mirror.pulls(&blob);
}
