//! What the store of installed dependencies, its clients and the operator agree on.
//!
//! | Request | Answer |
//! |---|---|
//! | `GET` or `HEAD /v1/entries/KEY` | 200 with [`DIGEST_HEADER`], or 404 with [`LIMIT_HEADER`] |
//! | `PUT /v1/entries/KEY` with [`DIGEST_HEADER`] | 201, or 409 if the key is taken |
//! | `POST /v1/claims/KEY` | 201: install it, and hang up after. 202: the body ends once the pod that is installing it has |

use std::time::Duration;

use crate::{Quantity, Settings};

/// Of its Deployment, Service and account.
pub const NAME: &str = "candor-store";
pub const PORT: u16 = 8080;
/// Of the tokens that it takes, which are good for nothing else.
pub const AUDIENCE: &str = "candor.run/store";

/// An entry's SHA-256, in hexadecimal.
pub const DIGEST_HEADER: &str = "candor-sha256";
/// The size in bytes of the largest entry that it takes.
pub const LIMIT_HEADER: &str = "candor-entry-limit";
/// How long pods wait for the one that is installing.
pub const LONGEST_CLAIM: Duration = Duration::from_secs(180);

/// The variables that tell an install container of the store, its token and its own image.
pub const URL_VARIABLE: &str = "CANDOR_STORE_URL";
pub const TOKEN_FILE_VARIABLE: &str = "CANDOR_STORE_TOKEN_FILE";
pub const IMAGE_VARIABLE: &str = "CANDOR_STORE_IMAGE";

pub(crate) const VOLUME_SETTING: &str = "store.volume";

/// Where the store is to keep its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Volume<'a> {
    /// On a claim if the cluster has a default StorageClass.
    DefaultClass,
    Class(&'a str),
    EmptyDir,
}

impl Settings {
    pub fn store_volume(&self) -> Volume<'_> {
        match self.resource(VOLUME_SETTING) {
            _ if self.store_capacity().is_none() => Volume::EmptyDir,
            None | Some("auto") => Volume::DefaultClass,
            Some("none") => Volume::EmptyDir,
            Some(class) => Volume::Class(class),
        }
    }

    /// The bytes that the store may keep. None if it is turned off.
    pub fn store_capacity(&self) -> Option<u64> {
        let capacity: Quantity = self.resource("store.capacity")?.parse().ok()?;
        Some(capacity.units()).filter(|bytes| *bytes > 0)
    }
}
