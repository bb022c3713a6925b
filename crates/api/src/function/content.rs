//! How a function's code is carried, and the check that it arrived whole.

use std::str::FromStr;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use sha2::{Digest, Sha256};

use crate::quoted;

/// The field `function-content-type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContentType {
    pub(crate) encoding: Encoding,
    pub archive: Option<Archive>,
    /// The dependency file is inside the archive, and the field `deps` does not replace it.
    pub bundled_deps: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Encoding {
    #[default]
    Text,
    Base64,
    Url,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Archive {
    Zip,
    /// Compressed with gzip, bzip2 or xz.
    Tar,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ContentError {
    #[error("{} is not a content type", quoted(.0))]
    Type(String),
    #[error("the function's code is not valid base64")]
    Base64,
    #[error("the function's code does not match its checksum: expected {expected}, found {found}")]
    Checksum { expected: String, found: String },
}

impl FromStr for ContentType {
    type Err = ContentError;

    fn from_str(text: &str) -> Result<Self, ContentError> {
        let invalid = || ContentError::Type(text.to_owned());
        let (mut encoding, mut archive, mut bundled_deps) = (None, None, false);
        for part in text.split('+') {
            match part {
                "text" | "" if encoding.is_none() => encoding = Some(Encoding::Text),
                "base64" if encoding.is_none() => encoding = Some(Encoding::Base64),
                "url" if encoding.is_none() => encoding = Some(Encoding::Url),
                "zip" if archive.is_none() => archive = Some(Archive::Zip),
                "compressedtar" if archive.is_none() => archive = Some(Archive::Tar),
                "deps" => bundled_deps = true,
                _ => return Err(invalid()),
            }
        }
        match (encoding.unwrap_or_default(), archive) {
            (Encoding::Text, Some(_)) => Err(invalid()),
            (encoding, archive) => Ok(Self { encoding, archive, bundled_deps }),
        }
    }
}

/// The value of the field `checksum` for these bytes.
pub fn checksum(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Accepts the wrapped lines that the `base64` command writes.
pub(super) fn decode_base64(text: &str) -> Result<Vec<u8>, ContentError> {
    const ENGINE: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let joined: String = text.split_ascii_whitespace().collect();
    ENGINE.decode(joined).map_err(|_| ContentError::Base64)
}
