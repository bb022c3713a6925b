//! Reads from the image registries on an administrator's list, and from nowhere else.
//!
//! A registry chooses where its client goes next, through token realms and redirects. The
//! [`Client`] follows those only to public HTTPS addresses and to hosts that are listed.

mod auth;
mod client;
mod download;
mod error;
mod guard;
mod names;
mod upstream;

pub use auth::Credentials;
pub use client::{Client, Descriptor, Kind, MAX_MANIFEST_BYTES};
pub use download::Download;
pub use error::Error;
pub use names::{Digest, Image, NameError, Reference, Repository, Tag};
pub use upstream::{AllowedHost, Upstream};
