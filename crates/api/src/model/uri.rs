//! Where a unit's `modelUri` points.

/// The forms of `modelUri`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelUri<'a> {
    /// A file or folder, perhaps written with `file://`. A relative one starts at its manifest.
    Path(&'a str),
    /// `pvc://claim/path`.
    Claim { claim: &'a str, path: &'a str },
    /// `configmap://name`, which `candor deploy` makes of a relative path.
    ConfigMap(&'a str),
    /// A whole `http` or `https` address.
    Web(&'a str),
    /// `remote://bucket/key` or `remote:bucket/key`, as rclone reads them.
    Remote { remote: &'a str, bucket: &'a str, key: &'a str },
}

impl<'a> ModelUri<'a> {
    /// The key of the zip archive in a model's ConfigMap.
    pub const ARCHIVE: &'static str = "model.zip";

    pub fn parse(uri: &'a str) -> Self {
        let uri = uri.trim();
        let Some((scheme, rest)) = uri.split_once(':').filter(|(scheme, _)| !scheme.contains('/'))
        else {
            return Self::Path(uri);
        };
        let place = rest.trim_matches('/');
        let (first, below) = place.split_once('/').unwrap_or((place, ""));
        match scheme {
            "file" => Self::Path(rest.strip_prefix("//").unwrap_or(rest)),
            "pvc" => Self::Claim { claim: first, path: below },
            "configmap" => Self::ConfigMap(place),
            "http" | "https" => Self::Web(uri),
            remote => Self::Remote { remote, bucket: first, key: below },
        }
    }

    /// The path, if it is one that only the machine with the manifest has.
    pub fn relative(self) -> Option<&'a str> {
        match self {
            Self::Path(path) if !path.starts_with('/') => Some(path),
            _ => None,
        }
    }
}
