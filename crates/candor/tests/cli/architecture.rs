//! Holds docs/architecture.md to the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const CRATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const PAGE: &str = include_str!("../../../../docs/architecture.md");

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

#[test]
fn crates_depend_on_each_other_as_the_page_says() {
    let mut actual = BTreeMap::new();
    for folder in fs::read_dir(CRATES).unwrap().map(Result::unwrap) {
        let Ok(text) = fs::read_to_string(folder.path().join("Cargo.toml")) else { continue };
        let manifest: toml::Table = text.parse().unwrap();
        let names = manifest["dependencies"].as_table().unwrap().keys();
        let ours = names.filter_map(|name| name.strip_prefix("candor-")).map(String::from);
        actual.insert(folder.file_name().into_string().unwrap(), BTreeSet::from_iter(ours));
    }
    let row = |line: &str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let name = cells[1].trim_matches('`').to_owned();
        let needs: BTreeSet<_> = match cells[3] {
            "all" => actual.keys().filter(|other| **other != name).cloned().collect(),
            listed => quoted(listed).map(String::from).collect(),
        };
        (name, needs)
    };
    let stated: BTreeMap<_, _> = PAGE.lines().filter(|it| it.starts_with("| `")).map(row).collect();
    assert_eq!(stated, actual);
}

#[test]
fn the_places_to_add_to_exist() {
    let (_, section) = PAGE.split_once("| A new |").unwrap();
    let (table, _) = section.split_once("\n\n").unwrap();
    let paths: Vec<_> = quoted(table).filter(|text| text.contains('/')).collect();
    assert!(!paths.is_empty());
    for path in paths {
        assert!(Path::new(CRATES).join(path).exists(), "{path}");
    }
}
