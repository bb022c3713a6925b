//! The versions that an install chose, and how to make an installer choose them again.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cache::Key;
use crate::diagnosis::Installer;

/// Joins the names of npm packages of which one is installed inside the other.
const INSIDE: char = '>';

/// Each package's version. It holds no addresses, since those may hold credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Versions(BTreeMap<String, String>);

impl Versions {
    /// Also gives the time of the install, which a copy from the store keeps in its files.
    pub(super) fn read(installer: Installer, entry: &Path) -> io::Result<(Self, i64)> {
        let (mut versions, mut time) = (Self::default(), 0);
        match installer {
            Installer::Pip => versions.add_distributions(&entry.join("packages"))?,
            Installer::Npm => versions.add_modules(&entry.join("source"), "", &mut time)?,
        }
        Ok((versions, time))
    }

    fn add_distributions(&mut self, folder: &Path) -> io::Result<()> {
        for name in names_in(folder)? {
            let release = name.strip_suffix(".dist-info").or(name.strip_suffix(".egg-info"));
            let mut parts = release.into_iter().flat_map(|it| it.split('-')).map(str::to_owned);
            self.0.extend(parts.next().zip(parts.next()));
        }
        Ok(())
    }

    fn add_modules(&mut self, package: &Path, prefix: &str, time: &mut i64) -> io::Result<()> {
        let modules = package.join("node_modules");
        let mut names = names_in(&modules)?;
        while let Some(name) = names.pop() {
            let folder = modules.join(&name);
            if name.starts_with('@') && !name.contains('/') {
                names.extend(names_in(&folder)?.iter().map(|inner| format!("{name}/{inner}")));
            }
            // A link leads to a part of the function's own code.
            let file = folder.join("package.json");
            if folder.is_symlink() || !file.is_file() {
                continue;
            }
            let written = Timestamp::try_from(file.metadata()?.modified()?);
            *time = written.map_or(0, Timestamp::as_second).max(*time);
            let fields: Value = serde_json::from_slice(&fs::read(file)?).unwrap_or_default();
            if let Some(version) = fields["version"].as_str() {
                let real_name = fields["name"].as_str().filter(|real| *real != name);
                let alias = real_name.map(|real| format!("npm:{real}@")).unwrap_or_default();
                self.0.insert(format!("{prefix}{name}"), format!("{alias}{version}"));
            }
            self.add_modules(&folder, &format!("{prefix}{name}{INSIDE}"), time)?;
        }
        Ok(())
    }

    pub(super) fn digest(&self) -> String {
        let mut key = Key::default();
        self.0.iter().for_each(|(place, version)| _ = key.add(place).add(version));
        key.finish().chars().take(16).collect()
    }

    /// A package that `found` has in another version. One that only it has is no difference, since
    /// a node of another architecture needs other packages.
    pub(super) fn difference(&self, found: &Self) -> Option<String> {
        let name = |place: &str| place.rsplit(INSIDE).next().unwrap_or_default().to_owned();
        let mut pinned = BTreeMap::<_, Vec<_>>::new();
        for (place, version) in &self.0 {
            pinned.entry(name(place)).or_default().push(version.as_str());
        }
        found.0.iter().find_map(|(place, version)| {
            let (name, versions) = pinned.get_key_value(&name(place))?;
            (!versions.contains(&version.as_str()))
                .then(|| format!("{name} is now {version}, and was {}", versions.join(" and ")))
        })
    }

    /// The first release that an installer's message speaks of.
    pub(super) fn named_in(&self, message: &str) -> Option<String> {
        // A folder's name has underscores where pip may write hyphens.
        let plain = |text: &str| text.to_lowercase().replace('_', "-");
        let message = plain(message);
        self.0.iter().find_map(|(place, version)| {
            let name = place.rsplit(INSIDE).next()?;
            let is_named = |sign| message.contains(&plain(&format!(" {name}{sign}{version}")));
            ["==", "@", "-"].into_iter().any(is_named).then(|| format!("{name} {version}"))
        })
    }

    /// For pip's `--constraint`.
    pub(super) fn constraints(&self) -> String {
        let is_word = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+!".contains(&byte))
        };
        let releases = self.0.iter().filter(|(name, version)| is_word(name) && is_word(version));
        releases.map(|(name, version)| format!("{name}=={version}\n")).collect()
    }

    /// In the format of npm 6, the only one for which npm looks up the rest by itself.
    pub(super) fn package_lock(&self) -> String {
        let mut lock = json!({"lockfileVersion": 1, "requires": true});
        for (place, version) in &self.0 {
            let names = place.split(INSIDE);
            let package = names.fold(&mut lock, |outer, name| &mut outer["dependencies"][name]);
            package["version"] = json!(version);
        }
        lock.to_string()
    }
}

/// Empty for a folder that is not there.
pub(super) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    fs::read_dir(folder)?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn versions(listed: Value) -> Versions {
        serde_json::from_value(listed).unwrap()
    }

    #[test]
    fn only_another_version_of_a_pinned_package_is_a_difference() {
        let pinned = versions(json!({"a": "1", "b": "1", "b>a": "2"}));
        for (found, expected) in [
            (json!({"a": "2", "for-arm": "1"}), None),
            (json!({"c>a": "3"}), Some("a is now 3, and was 1 and 2")),
        ] {
            assert_eq!(pinned.difference(&versions(found)).as_deref(), expected);
        }
    }

    #[test]
    fn a_pin_gives_pip_no_options() {
        let pinned = versions(json!({"six": "1.16.0", "-i x": "1", "a": "1\n-i x"}));
        assert_eq!(pinned.constraints(), "six==1.16.0\n");
    }
}
