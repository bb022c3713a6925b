//! Turns models that are files beside their manifest into ConfigMaps.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use candor_api::model::{ModelUri, child_name};
use candor_api::{
    FieldPath, Problem, SeldonDeployment, Served, checksum, decode, printable, quoted,
};
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use crate::archive::{self, Entry};
use crate::{Document, files};

/// On the ConfigMaps of a model's files. Its value is the [`child_name`] of the SeldonDeployment.
pub const MODEL_LABEL: &str = "candor.run/files-of";

/// What a ConfigMap holds, less room for its key.
const MAX_ZIPPED: usize = (1 << 20) - 1024;
/// More is refused without trying to compress it.
const MAX_BYTES: usize = 32 << 20;
const MAX_FILES: usize = 10_000;
const DIGEST_LENGTH: usize = 12;

/// A model's files cannot be sent to a cluster.
#[derive(Debug, thiserror::Error)]
#[error("cannot ship {} with seldondeployment/{model}: {reason}", printable(&path.to_string_lossy()))]
pub struct ShipError {
    model: String,
    path: PathBuf,
    reason: Reason,
}

#[derive(Debug, thiserror::Error)]
enum Reason {
    #[error(
        "{0}\n  hint: point `modelUri` at the model's file or folder, relative to the manifest"
    )]
    Unusable(String),
    #[error(
        "a ConfigMap holds {limit} KiB of zipped files, and it has {0}\n  hint: put it in a bucket or \
         on a volume, and set `modelUri` to s3://, gs://, https:// or pvc://",
        limit = MAX_ZIPPED / 1024
    )]
    TooLarge(String),
}

/// Adds a ConfigMap, named by its content, for each relative `modelUri`, and points the unit at it.
pub fn ship_models(documents: Vec<Document>) -> Result<Vec<Document>, ShipError> {
    // They may hold Secrets, and an edit of one should not restart the model.
    let manifests = documents.iter().filter_map(|it| it.origin.canonicalize().ok()).collect();
    let mut shipped = Vec::new();
    for mut document in documents {
        if let Some(Served::SeldonDeployment(model)) = &document.served {
            let mut maps = BTreeMap::new();
            for (at, path) in local_files(model, &document.origin) {
                let failed =
                    |reason| ShipError { model: model.name().into(), path: path.clone(), reason };
                let (name, map) = config_map(model, &pack(&path, &manifests).map_err(failed)?);
                *field(&mut document.value, &at) = format!("configmap://{name}").into();
                maps.insert(name, map);
            }
            document.served = decode(&document.value).object;
            let origin = &document.origin;
            let beside =
                |value| Document { value, served: None, project: None, origin: origin.clone() };
            shipped.extend(maps.into_values().map(beside));
        }
        shipped.push(document);
    }
    Ok(shipped)
}

/// Warnings, since a model can be deleted without its files.
pub(crate) fn check_files(model: &SeldonDeployment, origin: &Path) -> Vec<Problem> {
    let missing = |(at, path): (FieldPath, PathBuf)| {
        let cause = path.metadata().err()?;
        let message = format!("cannot read {}: {cause}", quoted(&path.to_string_lossy()));
        Some(Problem::warning(at, message).hint("a path starts at the manifest's folder"))
    };
    local_files(model, origin).into_iter().filter_map(missing).collect()
}

/// Each field that holds a relative `modelUri`, with the path that it stands for.
fn local_files(model: &SeldonDeployment, origin: &Path) -> Vec<(FieldPath, PathBuf)> {
    let folder = origin.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut found = Vec::new();
    for (index, predictor) in model.spec.predictors.iter().enumerate() {
        let root = FieldPath::from("spec.predictors").index(index).key("graph");
        for (at, unit) in predictor.graph.located(root) {
            let path = unit.model_uri.as_deref().and_then(|uri| ModelUri::parse(uri).relative());
            found.extend(
                path.map(|path| (at.key("modelUri"), folder.join(path).components().collect())),
            );
        }
    }
    found
}

fn field<'a>(object: &'a mut Value, at: &FieldPath) -> &'a mut Value {
    at.steps().iter().fold(object, |value, step| match step {
        candor_api::Step::Key(key) => &mut value[key],
        candor_api::Step::Index(index) => &mut value[index],
    })
}

fn config_map(model: &SeldonDeployment, zip: &[u8]) -> (String, Value) {
    let owner = child_name(model.name());
    let digest: String =
        checksum(zip).trim_start_matches("sha256:").chars().take(DIGEST_LENGTH).collect();
    let name = format!("{owner}-files-{digest}");
    let mut map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {MODEL_LABEL: owner}},
        "immutable": true,
        "binaryData": {ModelUri::ARCHIVE: BASE64_STANDARD.encode(zip)},
    });
    if let Some(namespace) = model.namespace() {
        map["metadata"]["namespace"] = namespace.into();
    }
    (name, map)
}

fn pack(source: &Path, manifests: &HashSet<PathBuf>) -> Result<Vec<u8>, Reason> {
    let unusable =
        |cause: &dyn Display| Reason::Unusable(printable(&cause.to_string()).into_owned());
    let is_left_out = |entry: &DirEntry| {
        files::is_tooling(entry.path(), entry.file_type().is_dir())
            || files::is_dotenv(&entry.file_name().to_string_lossy())
            || entry.path().canonicalize().is_ok_and(|path| manifests.contains(&path))
    };
    let (mut entries, mut room) = (Vec::new(), MAX_BYTES);
    let walk = |root| {
        let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        walk.filter_entry(|entry| entry.depth() == 0 || !is_left_out(entry))
    };
    // A lone file is loaded with the requirements beside it, as under `candor run`.
    let beside = source.with_file_name("requirements.txt");
    let requirements =
        (source.is_file() && beside.is_file() && beside != source).then_some(&*beside);
    for found in [source].into_iter().chain(requirements).flat_map(walk) {
        let found = match found {
            Ok(found) if found.file_type().is_file() => found,
            Ok(_) => continue,
            // Such as the dangling link with which an editor locks a file.
            Err(cause) if cause.path().is_some_and(|path| files::is_tooling(path, false)) => {
                continue;
            }
            Err(cause) => return Err(unusable(&cause)),
        };
        let path = found.path();
        let below = path.strip_prefix(source).ok().filter(|_| found.depth() > 0);
        let entry = Entry::read(path, below.unwrap_or(found.file_name().as_ref()), room);
        let entry = entry.map_err(|cause| unusable(&format!("{}: {cause}", path.display())))?;
        let left = room.checked_sub(entry.bytes.len()).filter(|_| entries.len() < MAX_FILES);
        room = left.ok_or_else(|| {
            Reason::TooLarge(format!("over {} MiB or {MAX_FILES} files unzipped", MAX_BYTES >> 20))
        })?;
        entries.push(entry);
    }
    if entries.is_empty() {
        return Err(unusable(&"it has no files"));
    }
    let zip = archive::zip(entries).map_err(|cause| unusable(&cause))?;
    if zip.len() > MAX_ZIPPED {
        return Err(Reason::TooLarge(format!("{} KiB", zip.len().div_ceil(1024))));
    }
    Ok(zip)
}
