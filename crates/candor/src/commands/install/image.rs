//! An OCI image that holds the binary and nothing else.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use oci_client::client::{Config, ImageLayer};
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use serde_json::json;

use super::binary::Binary;
use super::manifests::USER;
use crate::failure::Failure;

/// Holds no time or owner, so that one binary always gives one digest, and installing it again
/// restarts nothing.
pub(super) struct Image {
    pub(super) layer: ImageLayer,
    pub(super) config: Config,
    pub(super) manifest: String,
}

impl Image {
    pub(super) fn build(binary: &Binary) -> Result<Self, Failure> {
        let (layer, unpacked_digest) = layer(&binary.bytes)
            .map_err(|error| Failure::unable(format!("cannot pack the binary: {error}")))?;
        let config = json!({
            "architecture": binary.architecture,
            "os": "linux",
            "config": {"Entrypoint": ["/candor"], "User": format!("{USER}:{USER}")},
            "rootfs": {"type": "layers", "diff_ids": [unpacked_digest]},
        });
        let config = Config::oci_v1(config.to_string(), None);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": {"mediaType": config.media_type, "digest": config.sha256_digest(), "size": config.data.len()},
            "layers": [{"mediaType": layer.media_type, "digest": layer.sha256_digest(), "size": layer.data.len()}],
        });
        Ok(Self { layer, config, manifest: manifest.to_string() })
    }

    pub(super) fn digest(&self) -> String {
        candor_api::checksum(self.manifest.as_bytes())
    }
}

fn layer(binary: &[u8]) -> io::Result<(ImageLayer, String)> {
    let mut header = tar::Header::new_ustar();
    header.set_size(binary.len() as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "candor", binary)?;
    let archive = archive.into_inner()?;
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(&archive)?;
    Ok((ImageLayer::oci_v1_gzip(packed.finish()?, None), candor_api::checksum(&archive)))
}
