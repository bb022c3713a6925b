//! The names of images and their parts. Whatever parses is safe in a URL, a header and a log.

use std::fmt::{self, Display};
use std::str::FromStr;

use sha2::{Digest as _, Sha256};

pub(crate) const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct NameError {
    text: String,
    expected: &'static str,
}

impl NameError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(300).collect(), expected }
    }
}

/// A SHA-256 digest, written `sha256:HEX`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }
}

impl From<[u8; 32]> for Digest {
    fn from(hash: [u8; 32]) -> Self {
        Self(hash)
    }
}

impl FromStr for Digest {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let wrong = || NameError::new(text, "a digest: sha256: and 64 digits of lower-case hex");
        let digit = |byte: u8| match byte {
            b'0'..=b'9' => Ok(byte - b'0'),
            b'a'..=b'f' => Ok(byte - b'a' + 10),
            _ => Err(wrong()),
        };
        let hex = text.strip_prefix("sha256:").filter(|hex| hex.len() == 64).ok_or_else(wrong)?;
        let mut hash = [0; 32];
        for (byte, &[high, low]) in hash.iter_mut().zip(hex.as_bytes().as_chunks().0) {
            *byte = (digit(high)? << 4) | digit(low)?;
        }
        Ok(Self(hash))
    }
}

impl Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "sha256:{}", self.hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tag(String);

impl FromStr for Tag {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let is_valid = text.len() <= 128
            && text.starts_with(is_word)
            && text.chars().all(|c| is_word(c) || matches!(c, '.' | '-'));
        is_valid
            .then(|| Self(text.into()))
            .ok_or_else(|| NameError::new(text, "a tag: up to 128 letters, digits, _, . and -"))
    }
}

impl Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reference {
    Tag(Tag),
    Digest(Digest),
}

impl FromStr for Reference {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        if text.contains(':') {
            text.parse().map(Self::Digest)
        } else {
            text.parse().map(Self::Tag)
        }
    }
}

impl Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => tag.fmt(formatter),
            Self::Digest(digest) => digest.fmt(formatter),
        }
    }
}

/// Such as `docker.io/library/python`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Repository {
    registry: String,
    path: String,
}

impl Repository {
    pub fn new(registry: &str, path: &str) -> Result<Self, NameError> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_component = |part: &str| {
            part.starts_with(is_plain)
                && part.ends_with(is_plain)
                && part.split(is_plain).all(|separator| {
                    matches!(separator, "." | "_" | "__") || separator.chars().all(|c| c == '-')
                })
        };
        if path.len() > 255 || !path.split('/').all(is_component) {
            let expected = "a repository: lower-case letters and digits, joined by /, ., _ or -";
            return Err(NameError::new(path, expected));
        }
        Ok(Self { registry: registry_name(registry)?, path: path.into() })
    }

    pub fn registry(&self) -> &str {
        &self.registry
    }

    pub fn path(&self) -> &str {
        &self.path
    }
}

impl Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.registry, self.path)
    }
}

/// The one spelling of a registry's name.
pub(crate) fn registry_name(text: &str) -> Result<String, NameError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
    if text.is_empty() || text.len() > 255 || !text.chars().all(is_allowed) {
        return Err(NameError::new(text, "a registry's name, such as ghcr.io or 10.0.0.5:5000"));
    }
    let name = text.to_ascii_lowercase();
    Ok(if name == "index.docker.io" { DOCKER_HUB.into() } else { name })
}

/// An image as a pod names it, with what Docker takes for granted filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Image {
    pub repository: Repository,
    /// The digest, where both a tag and a digest are written.
    pub reference: Reference,
}

impl FromStr for Image {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(digest.parse()?)),
            None => (text, None),
        };
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (name, tag) = tagged.unwrap_or((name, "latest"));
        let is_host = |first: &str| {
            first == "localhost"
                || first.contains(|c: char| matches!(c, '.' | ':') || c.is_ascii_uppercase())
        };
        let hosted = name.split_once('/').filter(|(first, _)| is_host(first));
        let (registry, path) = hosted.unwrap_or((DOCKER_HUB, name));
        let mut repository = Repository::new(registry, path)?;
        if repository.registry == DOCKER_HUB && !path.contains('/') {
            repository.path = format!("library/{path}");
        }
        let tag = Reference::Tag(tag.parse()?);
        Ok(Self { repository, reference: digest.map_or(tag, Reference::Digest) })
    }
}

impl Display for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reference {
            Reference::Tag(tag) => write!(formatter, "{}:{tag}", self.repository),
            Reference::Digest(digest) => write!(formatter, "{}@{digest}", self.repository),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: &str = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

    #[test]
    fn images_get_their_full_names() {
        assert_eq!(EMPTY.parse(), Ok(Digest::of(b"")));
        for (text, full) in [
            ("python", "docker.io/library/python:latest"),
            ("index.docker.io/python:3.12", "docker.io/library/python:3.12"),
            ("team/a__b.c--d:V_1", "docker.io/team/a__b.c--d:V_1"),
            ("localhost/app", "localhost/app:latest"),
            ("GHCR.io:443/a/b/c", "ghcr.io:443/a/b/c:latest"),
            ("[::1]:5000/app:1", "[::1]:5000/app:1"),
            (&format!("quay.io/app:1@{EMPTY}"), &format!("quay.io/app@{EMPTY}")),
        ] {
            assert_eq!(text.parse::<Image>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn what_could_steer_a_url_is_no_name() {
        for text in [
            "",
            "App",
            "a.io/../b",
            "a.io/a..b",
            "a.io//b",
            "a.io/b?c",
            "a.io/b%2fc",
            "a.io#/b",
            "app:",
            "app:..",
            "app:a\r\nb",
            "app@sha256:abc",
            &format!("app@{}", EMPTY.replace('e', "E")),
            &format!("app@sha256:{}", "é".repeat(32)),
            &"a".repeat(256),
        ] {
            assert!(text.parse::<Image>().is_err(), "{text}");
        }
    }
}
