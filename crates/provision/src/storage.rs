//! Puts a model's files in a folder, from wherever its `modelUri` points.

mod bucket;
mod disk;
mod remote;
mod web;

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use candor_api::model::ModelUri;
use candor_api::printable;
use tokio::fs::{self, File};
use tokio::io::{AsyncWriteExt, BufWriter};

use self::remote::Remote;
use crate::{Notice, Report, blocking};

/// Where a pod has the claim of a `pvc` address, and the ConfigMap of a `configmap` one.
const CLAIM_MOUNT: &str = "/mnt/pvc";
const CONFIG_MAP_MOUNT: &str = "/candor-source";
const REQUIREMENTS: &str = "requirements.txt";
const MAX_FILES: usize = 100_000;
const WRITE_BUFFER: usize = 1 << 20;

/// A model could not be put on disk. The second line of the message is the store's own error.
#[derive(Debug, thiserror::Error)]
#[error("cannot fetch the model from {origin}\n  {failure}\n  hint: {}", failure.hint())]
pub struct FetchError {
    origin: String,
    failure: Failure,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Address(String),
    #[error("{problem}")]
    Settings { problem: String, hint: String },
    #[error("{0}")]
    Store(String),
    #[error("{0}")]
    Web(String),
    #[error("there are no files there")]
    Empty,
    #[error("it has more than the limit of {MAX_FILES} files")]
    TooManyFiles,
    #[error("{0:?} would lead outside the model's folder")]
    Escapes(PathBuf),
    #[error("{0} is not mounted")]
    NotMounted(&'static str),
    #[error("cannot read {path:?}: {error}")]
    Read { path: PathBuf, error: io::Error },
    #[error("cannot write {path:?}: {error}")]
    Write { path: PathBuf, error: io::Error },
}

impl Failure {
    fn hint(&self) -> &str {
        match self {
            Self::Settings { hint, .. } => hint,
            Self::Store(_) => {
                "check `modelUri`, and the endpoint and keys in the Secret of `envSecretRefName`"
            }
            Self::Web(_) => "check `modelUri`, the network and HTTPS_PROXY",
            Self::Address(_) | Self::Empty | Self::TooManyFiles | Self::Read { .. } => {
                "point `modelUri` at the model's own file or folder"
            }
            Self::Escapes(_) => "rename it in the store",
            Self::NotMounted(_) => "only a pod can read this address: elsewhere, name a folder",
            Self::Write { .. } => "check the folder's permissions and the free space",
        }
    }
}

/// Copies the file at `uri`, or all that is below it, into `destination`, which is created if need
/// be. Files of the same name are replaced, and others are kept. A single Python file or saved
/// model brings the `requirements.txt` beside it.
///
/// Keys and endpoints come from `env` alone. A relative path starts at `base_folder`. A download
/// needs the process to have installed a rustls provider.
pub async fn fetch_model(
    uri: &str,
    env: &BTreeMap<String, String>,
    base_folder: &Path,
    destination: &Path,
    report: Report<'_>,
) -> Result<(), FetchError> {
    let place = ModelUri::parse(uri);
    let origin = match place {
        ModelUri::Web(address) => web::without_secrets(address),
        _ => printable(&crate::diagnosis::redact(uri)).into_owned(),
    };
    if matches!(place, ModelUri::Web(_) | ModelUri::Remote { .. }) {
        report(Notice::Progress(format!("downloading {origin}")));
    }
    let folder = destination.to_owned();
    let fetch = async {
        fs::create_dir_all(destination).await.map_err(unwritable(destination))?;
        match place {
            ModelUri::Path(path) => {
                let source = base_folder.join(path);
                blocking(move || disk::copy(&source, &folder)).await
            }
            ModelUri::Claim { path, .. } => {
                let source = inside(mounted(CLAIM_MOUNT)?, path)?;
                blocking(move || disk::copy(&source, &folder)).await
            }
            ModelUri::ConfigMap(_) => {
                let archive = mounted(CONFIG_MAP_MOUNT)?.join(ModelUri::ARCHIVE);
                blocking(move || disk::unzip(&archive, &folder)).await
            }
            ModelUri::Web(address) => web::download(address, destination).await,
            ModelUri::Remote { remote, bucket, key } => {
                let remote = Remote::configure(remote, env)?;
                remote.warnings.iter().cloned().map(Notice::Warning).for_each(report);
                bucket::download(&remote, bucket, key, destination).await
            }
        }
    };
    fetch.await.map_err(|failure| FetchError { origin, failure })
}

/// Whether a model that is this one file may have a `requirements.txt` beside it.
fn has_requirements(name: &str) -> bool {
    let endings = ["py", "joblib", "pickle", "pkl", "bst", "json", "ubj"];
    name.rsplit_once('.').is_some_and(|(_, ending)| endings.contains(&ending))
}

fn mounted(folder: &'static str) -> Result<&'static Path, Failure> {
    Some(Path::new(folder)).filter(|path| path.is_dir()).ok_or(Failure::NotMounted(folder))
}

fn inside(folder: &Path, name: &str) -> Result<PathBuf, Failure> {
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    match Path::new(name).components().all(stays) {
        true => Ok(folder.join(name)),
        false => Err(Failure::Escapes(name.into())),
    }
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::Write { path: path.to_owned(), error }
}

/// A file that is being downloaded.
struct Sink {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Sink {
    async fn create(folder: &Path, name: &str) -> Result<Self, Failure> {
        let path = inside(folder, name)?;
        let parent = path.parent().unwrap_or(folder);
        fs::create_dir_all(parent).await.map_err(unwritable(parent))?;
        let file = File::create(&path).await.map_err(unwritable(&path))?;
        Ok(Self { path, file: BufWriter::with_capacity(WRITE_BUFFER, file) })
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.file.write_all(bytes).await.map_err(unwritable(&self.path))
    }

    async fn finish(mut self) -> Result<(), Failure> {
        self.file.flush().await.map_err(unwritable(&self.path))
    }
}
