//! Builds a kustomization with the real kustomize, whose plugins and Helm charts stay turned off.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use candor_api::Problem;

use crate::files::{self, MAX_FILE};
use crate::node::Node;
use crate::{source, yaml};

const FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const COMMANDS: [[&str; 2]; 2] = [["kustomize", "build"], ["kubectl", "kustomize"]];
const LONGEST_MESSAGE: usize = 1000;

#[derive(Clone)]
pub(crate) struct Built {
    pub(crate) manifests: Vec<u8>,
    pub(crate) warnings: Vec<Problem>,
}

pub(crate) fn find_in(folder: &Path) -> Option<PathBuf> {
    FILES.iter().map(|name| folder.join(name)).find(|file| is_kustomization(file))
}

/// Flux has objects of the same kind, which are often in a file of the same name.
pub(crate) fn is_kustomization(file: &Path) -> bool {
    let is_fluxs = |it: Node| it.text_of("apiVersion").is_some_and(|it| it.contains("fluxcd.io"));
    FILES.iter().any(|name| file.ends_with(name))
        && file.is_file()
        && !read(file).is_some_and(is_fluxs)
}

/// What is wrong with the file is for kustomize to say.
fn read(file: &Path) -> Option<Node> {
    let bytes = files::read(file, MAX_FILE).ok()?;
    yaml::parse(&source::decode(&bytes).ok()?, 0).documents.into_iter().next()
}

/// The real paths of the local folders that a kustomization is built from, with its own.
pub(crate) fn folders(file: &Path) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    let mut pending = vec![files::folder_of(file).to_owned()];
    while let Some(folder) = pending.pop() {
        let Some(folder) = folder.canonicalize().ok().filter(|it| it.is_dir()) else { continue };
        let Some(settings) = find_in(&folder).filter(|_| found.insert(folder.clone())) else {
            continue;
        };
        let Some(settings) = read(&settings) else { continue };
        let lists =
            ["resources", "bases", "components"].into_iter().filter_map(|key| settings.get(key));
        pending
            .extend(lists.flat_map(Node::items).filter_map(Node::text).map(|it| folder.join(it)));
    }
    found
}

/// Takes out the kustomizations that others among the files build on.
///
/// Overlays of one base are alternatives, such as staging and production, so none is chosen.
pub(crate) fn drop_bases(found: &mut Vec<PathBuf>) -> Result<(), Problem> {
    let all = found.iter().filter(|file| is_kustomization(file));
    let all: Vec<_> = all.map(|file| (file.clone(), folders(file))).collect();
    let is_base = |own: &BTreeSet<PathBuf>| {
        all.iter().any(|(_, other)| other.len() > own.len() && other.is_superset(own))
    };
    let (bases, overlays): (Vec<_>, Vec<_>) = all.iter().partition(|(_, own)| is_base(own));
    for (index, (first, own)) in overlays.iter().enumerate() {
        if let Some((second, _)) = overlays[index + 1..].iter().find(|it| !it.1.is_disjoint(own)) {
            let [first, second] = [first, second].map(|file| files::folder_of(file).display());
            let message = format!("the kustomizations {first} and {second} build on the same base");
            return Err(
                Problem::error("", message).hint("name the folder of the one that you mean")
            );
        }
    }
    found.retain(|file| bases.iter().all(|(base, _)| base != file));
    Ok(())
}

pub(crate) fn build(file: &Path) -> Result<Built, Problem> {
    for [program, verb] in COMMANDS {
        let mut command = Command::new(program);
        command.args([verb, "."]).current_dir(files::folder_of(file)).stdin(Stdio::null());
        let output = match command.output() {
            Ok(output) => output,
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            Err(cause) => {
                return Err(Problem::error("", format!("cannot run {program}: {cause}"))
                    .hint("repair it, or install it again"));
            }
        };
        let said = String::from_utf8_lossy(&output.stderr);
        let (warnings, rest): (Vec<_>, Vec<_>) =
            said.lines().partition(|it| it.starts_with("# Warning: "));
        if !output.status.success() {
            let message = format!(
                "`{program} {verb}` failed ({}): {}",
                output.status,
                shown(&rest.join(" "))
            );
            return Err(Problem::error("", message).hint(format!(
                "run `{program} {verb} FOLDER` to see all; if it needs plugins or Helm, add their flags and pipe it to `candor check -`"
            )));
        }
        let warn = |line: &str| {
            Problem::warning(
                "",
                format!("kustomize says: {}", shown(line.trim_start_matches("# Warning: "))),
            )
        };
        let lines = warnings.into_iter().chain(rest).filter(|line| !line.trim().is_empty());
        return Ok(Built { warnings: lines.map(warn).collect(), manifests: output.stdout });
    }
    Err(Problem::error(
        "",
        "a kustomization needs kustomize or kubectl, and neither is on the PATH",
    )
    .hint("install one of them, or name the manifests themselves to go without it"))
}

/// Kustomize quotes whole objects and lists of literals, which may be a Secret's.
fn shown(message: &str) -> String {
    let end = message.find(['{', '[']).unwrap_or(message.len()).min(LONGEST_MESSAGE);
    let kept = &message[..message.floor_char_boundary(end)];
    format!("{kept}{}", if kept.len() < message.len() { "..." } else { "" })
}
