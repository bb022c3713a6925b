//! What the mirror reads from a manifest or an index. Clients always get the original bytes.

use candor_registry::Descriptor;
use serde::Deserialize;

const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// More are served all the same, each after a question to the registry.
const MAX_CHILDREN: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Manifest {
    pub(crate) media_type: String,
    /// The configuration and then the layers, which is the order that runtimes fetch them in.
    pub(crate) blobs: Vec<Descriptor>,
    pub(crate) manifests: Vec<Descriptor>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    media_type: Option<String>,
    config: Option<Child>,
    layers: Option<Vec<Child>>,
    manifests: Option<Vec<Child>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Child {
    digest: String,
    size: u64,
    media_type: Option<String>,
    /// A foreign layer, which the registry may not have.
    urls: Option<Vec<String>>,
}

impl Manifest {
    /// What cannot be understood has no children, and is for the client to judge.
    pub(crate) fn read(bytes: &[u8]) -> Self {
        let document: Document = serde_json::from_slice(bytes).unwrap_or_default();
        let implied = if document.manifests.is_some() { OCI_INDEX } else { OCI_MANIFEST };
        Self {
            media_type: document
                .media_type
                .filter(|text| fits_a_header(text))
                .unwrap_or(implied.into()),
            blobs: described(
                document.config.into_iter().chain(document.layers.into_iter().flatten()),
            ),
            manifests: described(document.manifests.into_iter().flatten()),
        }
    }
}

fn described(children: impl Iterator<Item = Child>) -> Vec<Descriptor> {
    let describe = |child: Child| {
        let media_type = child.media_type.filter(|text| fits_a_header(text));
        Some(Descriptor { digest: child.digest.parse().ok()?, size: child.size, media_type })
    };
    let local = children.filter(|child| child.urls.as_ref().is_none_or(Vec::is_empty));
    local.filter_map(describe).take(MAX_CHILDREN).collect()
}

fn fits_a_header(text: &str) -> bool {
    (1..=255).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

#[cfg(test)]
mod tests {
    use candor_registry::Digest;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_type_is_implied_where_none_can_be_used() {
        let child = json!({"digest": Digest::of(b"").to_string(), "size": 0});
        let foreign = json!({"digest": child["digest"], "size": 9, "urls": ["https://a.example"]});
        for (document, expected) in [
            (
                json!({"mediaType": "a/b", "config": child, "layers": [child, foreign]}),
                ("a/b", 2, 0),
            ),
            (json!({"manifests": [child, {"digest": "sha512:0", "size": 1}]}), (OCI_INDEX, 0, 1)),
            (json!({"mediaType": "a\r\nb: c", "layers": null}), (OCI_MANIFEST, 0, 0)),
            (json!("nonsense"), (OCI_MANIFEST, 0, 0)),
        ] {
            let found = Manifest::read(document.to_string().as_bytes());
            assert_eq!((&*found.media_type, found.blobs.len(), found.manifests.len()), expected);
        }
    }
}
