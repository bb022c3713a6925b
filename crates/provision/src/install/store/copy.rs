//! A copy in the store of a model or of code, for when its address no longer gives the same.

use std::path::Path;

use candor_api::store::{TOKEN_FILE_VARIABLE, URL_VARIABLE};

use super::client::Client;
use super::{Trouble, pack};
use crate::blocking;
use crate::cache::Key;

/// A larger one would hold up its first pod, and crowd its namespace's packages out.
const LARGEST: u64 = 512 << 20;

pub(crate) struct StoredCopy(Client);

impl StoredCopy {
    /// None unless this container has been told of a store.
    pub(crate) fn of(digest: &str) -> Result<Option<Self>, Trouble> {
        let variables = std::env::var(URL_VARIABLE).ok().zip(std::env::var_os(TOKEN_FILE_VARIABLE));
        let Some((url, token_file)) = variables else { return Ok(None) };
        let mut key = Key::default();
        key.add("files 1").add(digest);
        Client::new(url, token_file.into(), key.finish()).map(|client| Some(Self(client)))
    }

    /// Fills an empty folder. False if the store has no copy.
    pub(crate) async fn fetch(&self, folder: &Path) -> Result<bool, Trouble> {
        let found = self.0.download(tempfile::tempfile_in(folder)?).await?;
        let Some((archive, size)) = found else { return Ok(false) };
        let folder = folder.to_owned();
        let unpacked = blocking(move || crate::unpack::restore(archive, size, &folder)).await;
        unpacked
            .map_err(|reason| Trouble::Pod(format!("its copy cannot be unpacked: {reason}")))?;
        Ok(true)
    }

    /// Puts the folder, whose files have `size` bytes, in the store unless it is there.
    pub(crate) async fn offer(&self, folder: &Path, size: u64) -> Result<(), Trouble> {
        let Some(limit) = self.0.room().await? else { return Ok(()) };
        let limit = limit.min(LARGEST);
        if size > limit {
            return Err(Trouble::Pod(format!("it is larger than {}", super::mebibytes(limit))));
        }
        let (file, folder) = (tempfile::tempfile_in(folder)?, folder.to_owned());
        let archive = blocking(move || pack::pack_whole(&folder, file)).await?;
        self.0.upload(archive).await.map(drop)
    }
}
