//! Makes a pod install the versions that the first ready pod of its revision got.
//!
//! A model may take several installs. A pin's digest lists each as `ID:DIGEST`, and its details are
//! the time and then the compressed versions. Where those were cut off, npm is held to the time,
//! and the digest tells whether the outcome is the same.

mod versions;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use candor_api::pin::{FILE_VARIABLE, Pin};
use flate2::Compression;
use flate2::read::{ZlibDecoder, ZlibEncoder};
use jiff::Timestamp;
use tokio::process::Command;

use self::versions::{Versions, names_in};
use super::Job;
use super::error::{Failure, InstallError, io};
use super::inputs::Inputs;
use super::npm::{LOCK_FILES, YARN_LOCK};
use crate::blocking;
use crate::cache::Key;
use crate::diagnosis::{Cause, Installer};

/// The folder of the cache in which each install notes what it got.
const NOTES: &str = "resolved";

/// One install in a container that reports a pin.
pub(super) struct Pinning {
    subject: &'static str,
    installer: Installer,
    id: String,
    /// None until a pod has been ready.
    wanted: Option<Wanted>,
}

struct Wanted {
    digest: String,
    versions: Option<Versions>,
    time: Option<Timestamp>,
}

/// The pin in `file`, if the operator has put one there yet.
pub fn read_pin(file: &Path) -> io::Result<Option<Pin>> {
    match fs::read_to_string(file) {
        Ok(text) => Pin::parse(&text).map(Some).ok_or_else(|| io::Error::other("it holds no pin")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// What the installs into this cache have resolved, or None if there was nothing to install.
pub fn installed_pin(cache_dir: &Path) -> io::Result<Option<Pin>> {
    let (mut installs, mut latest) = (BTreeMap::new(), 0);
    for id in names_in(&cache_dir.join(NOTES))? {
        let note = fs::read(cache_dir.join(NOTES).join(&id))?;
        let (versions, time): (Versions, i64) = serde_json::from_slice(&note)?;
        installs.insert(id, versions);
        latest = latest.max(time);
    }
    let digests: Vec<_> = installs.iter().map(|(id, it)| format!("{id}:{}", it.digest())).collect();
    let mut packed = Vec::new();
    ZlibEncoder::new(&*serde_json::to_vec(&installs)?, Compression::best())
        .read_to_end(&mut packed)?;
    let details = format!("{latest} {}", BASE64.encode(packed));
    Ok((!digests.is_empty()).then(|| Pin { digest: digests.join(","), details }))
}

impl Wanted {
    fn of(pin: &Pin, id: &str) -> Option<Self> {
        let digest = pin.digest.split(',').find_map(|it| it.strip_prefix(id)?.strip_prefix(':'))?;
        let (time, packed) = pin.details.split_once(' ').unwrap_or_default();
        let unpack = |packed: Vec<u8>| {
            serde_json::from_reader::<_, BTreeMap<String, Versions>>(ZlibDecoder::new(&*packed))
        };
        let installs = BASE64.decode(packed).ok().and_then(|packed| unpack(packed).ok());
        // The second has begun by the time that is noted, and a release may lie within it.
        let end_of = |second: i64| Timestamp::from_second(second.saturating_add(1)).ok();
        Some(Self {
            digest: digest.to_owned(),
            versions: installs.and_then(|mut installs| installs.remove(id)),
            time: time.parse().ok().and_then(end_of),
        })
    }
}

impl Pinning {
    /// None outside an install container.
    pub(super) fn new(
        job: &Job<'_>,
        (subject, installer): (&'static str, Installer),
        inputs: &Inputs,
    ) -> Result<Option<Self>, InstallError> {
        let Some(file) = job.variable(FILE_VARIABLE) else { return Ok(None) };
        let pin = read_pin(file.as_ref()).map_err(io("read", file.as_ref()))?;
        let mut key = Key::default();
        inputs.lists().iter().for_each(|list| _ = key.add(list));
        let id: String = key.finish().chars().take(8).collect();
        let wanted = pin.and_then(|pin| Wanted::of(&pin, &id));
        Ok(Some(Self { subject, installer, id, wanted }))
    }

    /// Of the versions that are wanted.
    pub(super) fn digest(&self) -> Option<&str> {
        self.wanted.as_ref().map(|wanted| wanted.digest.as_str())
    }

    /// Whether the entry holds just what is wanted.
    pub(super) async fn is_met_by(&self, entry: &Path) -> Result<bool, InstallError> {
        Ok(self.digest() == Some(&self.read(entry).await?.0.digest()))
    }

    /// Tells the installer which versions to choose.
    pub(super) fn constrain(
        &self,
        entry: &Path,
        command: &mut Command,
    ) -> Result<(), InstallError> {
        let Some(Wanted { versions, time, .. }) = &self.wanted else { return Ok(()) };
        let source = entry.join("source");
        let has_lock = || LOCK_FILES.iter().chain([&YARN_LOCK]).any(|it| source.join(it).exists());
        match (self.installer, versions) {
            (Installer::Pip, Some(versions)) => {
                let file = entry.join("scratch/pinned.txt");
                fs::write(&file, versions.constraints()).map_err(io("write", &file))?;
                command.arg("--constraint").arg(file);
            }
            (Installer::Pip, None) => {}
            // The function's own lock file stays, since it also has addresses and checksums.
            (Installer::Npm, Some(versions)) if !has_lock() => {
                let file = source.join("package-lock.json");
                fs::write(&file, versions.package_lock()).map_err(io("write", &file))?;
            }
            (Installer::Npm, _) => _ = command.args(time.map(|time| format!("--before={time}"))),
        }
        Ok(())
    }

    /// Fails an install that gave other versions, and explains one that found none.
    pub(super) async fn check(
        &self,
        entry: &Path,
        outcome: Result<(), InstallError>,
    ) -> Result<(), InstallError> {
        let Some(wanted) = &self.wanted else { return outcome };
        let reason = match outcome {
            Err(error) if matches!(error.cause(), Cause::NotFound | Cause::Conflict) => {
                let message = error.to_string();
                let told = message.rsplit_once("\n  hint: ").map_or(&*message, |(told, _)| told);
                let missing = wanted.versions.as_ref().and_then(|it| it.named_in(told));
                let missing =
                    missing.map(|release| format!("the index does not offer {release}\n  "));
                Some(missing.unwrap_or_default() + told)
            }
            Err(error) => return Err(error),
            Ok(()) => {
                let (found, _) = self.read(entry).await?;
                match &wanted.versions {
                    Some(versions) => versions.difference(&found),
                    None => (found.digest() != wanted.digest)
                        .then(|| "the index now gives other versions".to_owned()),
                }
            }
        };
        let changed = |reason| Failure::Changed { subject: self.subject, reason }.into();
        reason.map_or(Ok(()), |reason| Err(changed(reason)))
    }

    /// Notes what the entry holds, for [`installed_pin`].
    pub(super) async fn note(&self, job: &Job<'_>, entry: &Path) -> Result<(), InstallError> {
        let note = serde_json::json!(self.read(entry).await?).to_string();
        let folder = job.cache_dir.join(NOTES);
        let written =
            fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(&self.id), note));
        written.map_err(io("write to", &folder))
    }

    async fn read(&self, entry: &Path) -> Result<(Versions, i64), InstallError> {
        let (installer, folder) = (self.installer, entry.to_owned());
        blocking(move || Versions::read(installer, &folder)).await.map_err(io("read", entry))
    }
}
