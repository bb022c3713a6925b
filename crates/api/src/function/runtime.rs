//! The language and version that a function asks for.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::quoted;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Language {
    #[default]
    Python,
    Node,
}

impl Language {
    /// How a runtime's name starts.
    pub const fn id(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Node => "nodejs",
        }
    }

    pub const fn dependency_file(self) -> &'static str {
        match self {
            Self::Python => "requirements.txt",
            Self::Node => "package.json",
        }
    }

    /// With the dot.
    pub const fn source_suffix(self) -> &'static str {
        match self {
            Self::Python => ".py",
            Self::Node => ".js",
        }
    }
}

impl Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Python => "Python",
            Self::Node => "Node",
        })
    }
}

/// A runtime such as `python3.12` or `nodejs22`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Runtime {
    pub language: Language,
    /// Major and minor, as far as they are written.
    pub version: Option<(u32, Option<u32>)>,
}

impl Runtime {
    /// Whether the version is older than the workers support, so that the default one runs instead.
    pub fn is_retired(&self) -> bool {
        let oldest = match self.language {
            Language::Python => (3, 7),
            Language::Node => (18, 0),
        };
        self.version.is_some_and(|(major, minor)| (major, minor.unwrap_or(u32::MAX)) < oldest)
    }
}

impl Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.language.id();
        match self.version {
            None => f.write_str(id),
            Some((major, None)) => write!(f, "{id}{major}"),
            Some((major, Some(minor))) => write!(f, "{id}{major}.{minor}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RuntimeError {
    #[error("Candor does not serve the language {}", quoted(.0))]
    Language(String),
    #[error("{} is not a runtime", quoted(.0))]
    Malformed(String),
}

impl FromStr for Runtime {
    type Err = RuntimeError;

    fn from_str(text: &str) -> Result<Self, RuntimeError> {
        let malformed = || RuntimeError::Malformed(text.to_owned());
        let (id, version) =
            text.split_at(text.find(|c: char| !c.is_ascii_lowercase()).unwrap_or(text.len()));
        let language = match id {
            "python" => Language::Python,
            "nodejs" => Language::Node,
            "" | "node" => return Err(malformed()),
            other => return Err(RuntimeError::Language(other.to_owned())),
        };
        // Kubeless's `nodejs_distroless8` is the same contract in a smaller image.
        let version = match language {
            Language::Node => version.strip_prefix("_distroless").unwrap_or(version),
            Language::Python => version,
        };
        let number = |digits: &str| {
            digits
                .parse::<u32>()
                .ok()
                .filter(|number| number.to_string() == digits)
                .ok_or_else(malformed)
        };
        let version = match version.split_once('.') {
            None if version.is_empty() => None,
            None => Some((number(version)?, None)),
            Some((major, "x")) => Some((number(major)?, None)),
            Some((major, minor)) => Some((number(major)?, Some(number(minor)?))),
        };
        Ok(Self { language, version })
    }
}
