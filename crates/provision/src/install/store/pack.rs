//! Packs what an install made.
//!
//! The archive is a plain tar: inside a cluster, sending bytes is quicker than inflating them.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::credentials::Credentials;
use super::{Trouble, mebibytes};
use crate::install::entry::MARKER;
use crate::install::inputs::Inputs;
use crate::unpack::link_stays_inside;

/// The ends of paths where installers note what they fetched and how, URLs and settings included.
/// No code needs them in order to run.
const RECORDS: &[&str] = &[
    "source/package-lock.json",
    "source/npm-shrinkwrap.json",
    "source/yarn.lock",
    "node_modules/.package-lock.json",
    "build/config.gypi",
    "build/node_gyp_bins",
];

pub(super) struct Archive {
    pub(super) file: File,
    pub(super) size: u64,
    pub(super) digest: String,
}

/// Leaves out the inputs, which may hold credentials and which whoever has the key has too.
pub(super) fn pack(
    entry: &Path,
    inputs: &Inputs,
    credentials: &Credentials,
    limit: u64,
    file: File,
) -> Result<Archive, Trouble> {
    let mut archive = begin(file);
    let too_large = || {
        let limit = mebibytes(limit);
        Trouble::Pod(format!(
            "it is larger than {limit}\n  hint: an entry may have a quarter of the setting store.capacity"
        ))
    };
    let walk = WalkDir::new(entry).min_depth(1).sort_by_file_name().into_iter();
    for found in walk.filter_entry(|found| !is_record(entry, found.path())) {
        let found = found.map_err(io::Error::from)?;
        let (path, metadata) = (found.path(), found.metadata().map_err(io::Error::from)?);
        let name = path.strip_prefix(entry).unwrap_or(path);
        let refuse = |reason| Err(Trouble::Pod(format!("{name:?} {reason}")));
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&metadata);
        if metadata.is_dir() {
            archive.append_data(&mut header, name, io::empty())?;
        } else if metadata.is_symlink() {
            let target = fs::read_link(path)?;
            if !link_stays_inside(name, &target) {
                return refuse("is a link that leads outside what was installed");
            }
            archive.append_link(&mut header, name, target)?;
        } else if !metadata.is_file() {
            return refuse("is neither a file, a folder nor a link");
        } else if !inputs.is_unchanged_copy(&entry.join("source"), path)? {
            if archive.get_ref().get_ref().size + metadata.len() > limit {
                return Err(too_large());
            }
            if credentials.are_in(File::open(path)?)? {
                return refuse("holds a credential that the installer was given");
            }
            archive.append_data(&mut header, name, File::open(path)?)?;
        }
    }
    Some(finish(archive)?).filter(|archive| archive.size <= limit).ok_or_else(too_large)
}

/// Packs a folder as it is.
pub(super) fn pack_whole(folder: &Path, file: File) -> io::Result<Archive> {
    let mut archive = begin(file);
    archive.follow_symlinks(false);
    archive.sparse(false);
    for found in WalkDir::new(folder).min_depth(1) {
        let path = found?.into_path();
        archive.append_path_with_name(&path, path.strip_prefix(folder).unwrap_or(&path))?;
    }
    finish(archive)
}

fn begin(file: File) -> tar::Builder<BufWriter<Measured>> {
    let writer = Measured { file, size: 0, hash: Sha256::new() };
    tar::Builder::new(BufWriter::with_capacity(256 << 10, writer))
}

fn finish(archive: tar::Builder<BufWriter<Measured>>) -> io::Result<Archive> {
    let written = archive.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?;
    let Measured { mut file, size, hash } = written;
    file.rewind()?;
    Ok(Archive { file, size, digest: hex::encode(hash.finalize()) })
}

fn is_record(entry: &Path, path: &Path) -> bool {
    let in_metadata = path.parent().and_then(Path::extension).is_some_and(|it| it == "dist-info");
    (in_metadata && path.ends_with("direct_url.json"))
        || RECORDS.iter().any(|end| path.ends_with(end))
        || [MARKER, "scratch"].iter().any(|own| path == entry.join(own))
}

struct Measured {
    file: File,
    size: u64,
    hash: Sha256,
}

impl Write for Measured {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.size += count as u64;
        self.hash.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
