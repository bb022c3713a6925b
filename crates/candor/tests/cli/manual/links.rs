//! Relative links lead to a file, and to a heading of it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::repository;

#[derive(Default)]
struct Page {
    links: Vec<String>,
    anchors: Vec<String>,
}

fn parse(path: &Path) -> Page {
    let text = fs::read_to_string(path).unwrap();
    let (mut page, mut heading) = (Page::default(), String::new());
    for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Link { dest_url, .. }) => page.links.push(dest_url.into_string()),
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&heading)),
            _ => {}
        }
    }
    page
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let words = heading.to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}

fn pages(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(repository().join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

#[test]
fn every_link_resolves() {
    let mut broken = Vec::new();
    for page in ["", "bench", "docs", "examples", "lab"].into_iter().flat_map(pages) {
        for link in parse(&page).links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || parse(&target).anchors.iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!(
                    "{}: {link}",
                    page.strip_prefix(repository()).unwrap().display()
                ));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let links = parse(&repository().join("README.md")).links;
    let linked: BTreeSet<_> = links.iter().map(|link| repository().join(link)).collect();
    for page in pages("docs") {
        assert!(linked.contains(&page), "README.md has no link to {}", page.display());
    }
}
