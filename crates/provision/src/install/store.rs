//! Shares a cache entry with other pods, through the cluster's store.
//!
//! The store only saves work. Whatever goes wrong with it is a warning, and the pod installs.

mod client;
mod copy;
mod credentials;
mod key;
mod pack;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use candor_api::pin::RESTART_VARIABLE;
use candor_api::store::{IMAGE_VARIABLE, TOKEN_FILE_VARIABLE, URL_VARIABLE};

pub(super) use self::client::Claim;
use self::client::{Client, Turn};
pub(crate) use self::copy::StoredCopy;
use self::credentials::Credentials;
use super::Job;
use super::inputs::Inputs;
use crate::diagnosis::{Installer, redact};
use crate::{Notice, blocking};

const HINT: &str = "`candor why deployment/candor-store -n candor-system` checks the store, and a \
                    NetworkPolicy must let this pod reach it";

/// What kept a pod from using the store.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("{0}\n  hint: {HINT}")]
    Store(String),
    #[error("{0}")]
    Pod(String),
}

impl From<std::io::Error> for Trouble {
    fn from(error: std::io::Error) -> Self {
        Self::Pod(format!("this pod's disk failed: {error}"))
    }
}

/// One entry of the cache, as the store knows it.
pub(super) struct Shared<'a> {
    job: &'a Job<'a>,
    subject: &'static str,
    entry: PathBuf,
    inputs: Arc<Inputs>,
    /// The text of the installer's configuration files.
    configuration: Vec<String>,
    client: Client,
}

pub(super) enum Lookup {
    /// The entry's folder now holds it.
    Fetched,
    /// Other pods wait for this one until the claim is dropped.
    Missing(Option<Claim>),
}

impl<'a> Shared<'a> {
    /// None unless this is an install container that has been told of a store.
    pub(super) async fn new(
        job: &'a Job<'a>,
        (subject, installer): (&'static str, Installer),
        entry: &Path,
        inputs: Arc<Inputs>,
    ) -> Option<Self> {
        let (url, token_file) = (job.variable(URL_VARIABLE)?, job.variable(TOKEN_FILE_VARIABLE)?);
        let image = job.variable(IMAGE_VARIABLE).unwrap_or_default();
        let configuration = key::configuration(job, installer).await;
        let key = key::of(job.interpreter, &image, entry, &configuration).await;
        let client = key.and_then(|key| Client::new(url, token_file.into(), key));
        let mut client = client.map_err(|trouble| warn_of_fetch(job, subject, &trouble)).ok()?;
        if let Some(restart) = job.variable(RESTART_VARIABLE) {
            client.narrow(&restart);
        }
        Some(Self { job, subject, entry: entry.into(), inputs, configuration, client })
    }

    /// Fetches what pods without a pin share, which is nearly always what was pinned. From then on
    /// this stands for the entry of just the pinned versions. False if nothing was fetched.
    pub(super) async fn fetch_unpinned(&mut self, pinned: &str) -> bool {
        // Trouble would come again with the next request, which reports it.
        let is_fetched = self.restore().await.unwrap_or(false);
        self.client.narrow(pinned);
        is_fetched
    }

    /// Fills the entry's folder, which holds only its inputs. A failure may leave it half filled.
    pub(super) async fn fetch(&self) -> Lookup {
        self.try_fetch().await.unwrap_or_else(|trouble| {
            warn_of_fetch(self.job, self.subject, &trouble);
            Lookup::Missing(None)
        })
    }

    async fn try_fetch(&self) -> Result<Lookup, Trouble> {
        if self.restore().await? {
            return Ok(Lookup::Fetched);
        }
        match self.client.take_turn().await? {
            Turn::Install(claim) => return Ok(Lookup::Missing(Some(claim))),
            Turn::Wait(other) => {
                self.tell(format!("waiting for another pod that is installing {}", self.subject));
                other.over().await?;
            }
        }
        // If that pod failed, all that waited install at once, and so show the cause at once.
        Ok(if self.restore().await? { Lookup::Fetched } else { Lookup::Missing(None) })
    }

    async fn restore(&self) -> Result<bool, Trouble> {
        let started = Instant::now();
        let Some((archive, size)) = self.client.download(self.scratch_file()?).await? else {
            return Ok(false);
        };
        let entry = self.entry.clone();
        let unpacked = blocking(move || crate::unpack::restore(archive, size, &entry)).await;
        unpacked
            .map_err(|reason| Trouble::Pod(format!("its copy cannot be unpacked: {reason}")))?;
        let (subject, size, took) =
            (self.subject, mebibytes(size), started.elapsed().as_secs_f64());
        self.tell(format!("fetched {subject} from the cluster's store ({size} in {took:.1} s)"));
        Ok(true)
    }

    /// Leaves what has been installed for later pods.
    pub(super) async fn offer(&self) {
        if let Err(trouble) = self.try_offer().await {
            (self.job.report)(Notice::Warning(format!(
                "later pods will install {} again, as it cannot be put in the cluster's store: {trouble}",
                self.subject
            )));
        }
    }

    async fn try_offer(&self) -> Result<(), Trouble> {
        let Some(limit) = self.client.room().await? else { return Ok(()) };
        let (entry, inputs, file) = (self.entry.clone(), self.inputs.clone(), self.scratch_file()?);
        let credentials = Credentials::of(self.job, self.inputs.lists(), &self.configuration);
        let archive =
            blocking(move || pack::pack(&entry, &inputs, &credentials, limit, file)).await?;
        let size = mebibytes(archive.size);
        if self.client.upload(archive).await? {
            self.tell(format!("put {} in the cluster's store ({size})", self.subject));
        }
        Ok(())
    }

    /// It has no name, so it is gone once it is closed.
    fn scratch_file(&self) -> std::io::Result<File> {
        tempfile::tempfile_in(&self.entry)
    }

    fn tell(&self, message: String) {
        (self.job.report)(Notice::Progress(message));
    }
}

fn warn_of_fetch(job: &Job<'_>, subject: &str, trouble: &Trouble) {
    (job.report)(Notice::Warning(format!(
        "installing {subject} here, as it cannot be fetched from the cluster's store: {trouble}"
    )));
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

fn store_failed(reason: impl AsRef<str>) -> Trouble {
    Trouble::Store(redact(reason.as_ref()))
}
