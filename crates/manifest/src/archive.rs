//! Zips files, so that the same files always give the same bytes.

use std::io::{self, Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use crate::files;

pub(crate) struct Entry {
    name: String,
    is_executable: bool,
    pub(crate) bytes: Vec<u8>,
}

impl Entry {
    /// Reads no more than one byte past `limit`.
    pub(crate) fn read(path: &Path, name: &Path, limit: usize) -> io::Result<Self> {
        let name = name.to_str().ok_or_else(|| io::Error::other("its name is not UTF-8"))?;
        let is_executable = path.metadata()?.permissions().mode() & 0o100 != 0;
        Ok(Self { name: name.to_owned(), is_executable, bytes: files::read(path, limit)? })
    }
}

pub(crate) fn zip(entries: Vec<Entry>) -> Result<Vec<u8>, ZipError> {
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .last_modified_time(DateTime::default());
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for Entry { name, is_executable, bytes } in entries {
        zip.start_file(name, options.unix_permissions(if is_executable { 0o755 } else { 0o644 }))?;
        zip.write_all(&bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}
