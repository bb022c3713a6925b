//! Writes a function's source to a folder.

mod archive;
pub(crate) mod download;

use std::path::{Path, PathBuf};
use std::{fs, io};

use candor_api::{Archive, ContentError, FunctionSpec};

pub(crate) use self::archive::link_stays_inside;
use self::archive::{Destination, LIMITS, Limits, unwritable};
use self::download::Address;
use crate::{Notice, Report, blocking};

/// A function's source could not be put on disk.
#[derive(Debug, thiserror::Error)]
#[error("{0}\n  hint: {hint}", hint = .0.hint())]
pub struct UnpackError(Failure);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error("the field `function` is not a usable URL: {0}")]
    Url(String),
    #[error("cannot download {address}: {reason}")]
    Download { address: String, reason: String },
    #[error("{address} is larger than the limit of {} MiB", limit >> 20)]
    DownloadTooLarge { address: String, limit: usize },
    #[error("cannot read the function's archive: {0}")]
    Corrupt(String),
    #[error("the function's archive unpacks to more than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("the function's archive has more than the limit of {0} entries")]
    TooManyEntries(usize),
    #[error("{0:?} could lead outside the function's folder")]
    Escapes(PathBuf),
    #[error("{0:?} in the function's archive is neither a file, a folder nor a link")]
    SpecialFile(PathBuf),
    #[error("cannot write {path:?}: {error}")]
    Write { path: PathBuf, error: io::Error },
}

impl Failure {
    fn hint(&self) -> &'static str {
        match self {
            Self::Content(ContentError::Checksum { .. }) => {
                "if the code was meant to change, put the sum that was found in `checksum`"
            }
            Self::Content(_) | Self::Url(_) | Self::Corrupt(_) => {
                "check that `function` is whole, and is what `function-content-type` says"
            }
            Self::Download { .. } => "check the URL in `function`, the network and HTTPS_PROXY",
            Self::DownloadTooLarge { .. } | Self::TooLarge(_) | Self::TooManyEntries(_) => {
                "leave data out of the archive, and list packages in the dependency file"
            }
            Self::Escapes(_) | Self::SpecialFile(_) => {
                "make the archive from inside the function's folder, with plain files in place of links"
            }
            Self::Write { .. } => "check the folder's permissions and the free space",
        }
    }
}

impl UnpackError {
    /// Whether another try would fail alike, since the fault is in the code's own bytes.
    pub fn is_permanent(&self) -> bool {
        !matches!(self.0, Failure::Download { .. } | Failure::Write { .. })
    }

    /// False when this machine's disk is at fault.
    pub fn is_workload_fault(&self) -> bool {
        !matches!(self.0, Failure::Write { .. })
    }
}

/// Decodes or downloads the function's source, verifies it, and writes it with its dependency
/// file to `dir`, which is created if need be. Files of the same name are replaced.
///
/// A download needs the process to have installed a rustls provider.
pub async fn unpack(
    spec: &FunctionSpec,
    dir: &Path,
    report: Report<'_>,
) -> Result<(), UnpackError> {
    let bytes = fetch(spec, report).await.map_err(UnpackError)?;
    let (spec, dir) = (spec.clone(), dir.to_owned());
    let warning = blocking(move || write(&spec, &bytes, &dir)).await.map_err(UnpackError)?;
    warning.map(Notice::Warning).into_iter().for_each(report);
    Ok(())
}

/// Unpacks a plain tar of `size` bytes as it was packed, within the same walls as a function's.
pub(crate) fn restore(archive: fs::File, size: u64, dir: &Path) -> Result<(), String> {
    const HEADER_BYTES: u64 = 512;
    let limits = Limits { bytes: size, entries: (size / HEADER_BYTES) as usize };
    let archive = io::BufReader::with_capacity(256 << 10, archive);
    let restored = Destination::new(dir, limits).keeping_metadata().untar_plain(archive);
    restored.map_err(|failure| match failure {
        Failure::Corrupt(reason) => reason,
        Failure::Escapes(name) => format!("{name:?} could lead outside its folder"),
        Failure::Write { .. } => failure.to_string(),
        _ => "it holds more than plain files, folders and links".into(),
    })
}

async fn fetch(spec: &FunctionSpec, report: Report<'_>) -> Result<Vec<u8>, Failure> {
    if let Some(bytes) = spec.content()? {
        return Ok(bytes);
    }
    let address = Address::parse(&spec.function)?;
    report(Notice::Progress(format!("downloading {address}")));
    address.download().await
}

/// Returns a warning when `deps` and the archive disagree.
fn write(spec: &FunctionSpec, bytes: &[u8], dir: &Path) -> Result<Option<String>, Failure> {
    spec.verify(bytes)?;
    fs::create_dir_all(dir).map_err(unwritable(dir))?;
    let (content_type, language) = (spec.content_type(), spec.runtime().language);
    let put = |name: &str, mut bytes: &[u8]| {
        let size = bytes.len() as u64;
        Destination::new(dir, LIMITS).file(Path::new(name), 0, size, &mut bytes).map(drop)
    };
    match content_type.archive {
        Some(Archive::Zip) => Destination::new(dir, LIMITS).unzip(bytes)?,
        Some(Archive::Tar) => Destination::new(dir, LIMITS).untar(bytes)?,
        None => put(&format!("{}{}", spec.module(), language.source_suffix()), bytes)?,
    }

    let file = language.dependency_file();
    let is_archived = content_type.archive.is_some() && dir.join(file).is_file();
    let is_bundled = content_type.archive.is_some() && content_type.bundled_deps;
    Ok(match (spec.deps.as_deref().filter(|deps| !deps.trim().is_empty()), is_bundled) {
        (Some(deps), false) => put(file, deps.as_bytes()).map(|()| None)?,
        (Some(_), true) => Some(format!(
            "`deps` is ignored, because `+deps` in `function-content-type` chooses the archive's {file}"
        )),
        (None, false) if is_archived => Some(format!(
            "`deps` is empty, so the archive's {file} is used; add `+deps` to `function-content-type` to say so"
        )),
        (None, _) => None,
    })
}
