//! Pushes the image, signed in as Docker would be.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;
use std::{env, fs, io};

use candor_api::causes;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use http::HeaderValue;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use super::image::Image;
use crate::failure::Failure;
use crate::output;

/// Where Candor's images go: the registry and path that the user names, then `/candor`.
#[derive(Clone, Debug)]
pub(super) struct Repository {
    host: String,
    path: String,
}

impl FromStr for Repository {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Err("leave out the scheme, and pass --plain-http if it is http".into());
        }
        let name = format!("{}/candor", text.trim_end_matches('/'));
        let reference = Reference::from_str(&name).map_err(|error| {
            format!("{error}; write it as registry.example.com/team, in lower case and with no tag")
        })?;
        // A bare word would mean Docker Hub, which is no place to push to by accident.
        if !name.starts_with(&format!("{}/", reference.registry())) {
            return Err("start with the registry's host, as in registry.example.com/team".into());
        }
        Ok(Self { host: reference.registry().into(), path: reference.repository().into() })
    }
}

pub(super) fn parse_image(text: &str) -> Result<String, oci_client::ParseError> {
    Reference::from_str(text).map(|_| text.into())
}

impl Repository {
    pub(super) fn reference(&self, image: &Image) -> String {
        format!("{}/{}@{}", self.host, self.path, image.digest())
    }

    pub(super) async fn push(&self, image: Image, plain_http: bool) -> Result<(), Failure> {
        let Self { host, path } = self;
        // A tag of its own keeps each image from a registry's clean-up of untagged ones.
        let short: String = image.digest().chars().skip("sha256:".len()).take(12).collect();
        let tag = format!("{}-{short}", env!("CARGO_PKG_VERSION"));
        let megabytes = image.layer.data.len().div_ceil(1_000_000);
        output::progress(format!("pushing {host}/{path}:{tag} ({megabytes} MB)"));
        let reference = Reference::with_tag(host.clone(), path.clone(), tag);
        upload(&reference, image, &credentials(host)?, plain_http).await.map_err(|error| {
            let hint = hint(&error, host, plain_http);
            Failure::unable(format!(
                "cannot push to {host}/{path}: {}\n  hint: {hint}",
                causes(&error).trim()
            ))
        })
    }
}

async fn upload(
    reference: &Reference,
    image: Image,
    auth: &RegistryAuth,
    plain_http: bool,
) -> Result<(), OciDistributionError> {
    let client = Client::try_from(ClientConfig {
        protocol: if plain_http { ClientProtocol::Http } else { ClientProtocol::Https },
        // Some large registries take no chunks.
        use_monolithic_push: true,
        connect_timeout: Some(Duration::from_secs(10)),
        read_timeout: Some(Duration::from_secs(600)),
        ..ClientConfig::default()
    })?;
    client.auth(reference, auth, RegistryOperation::Push).await?;
    let Image { layer, config, manifest } = image;
    for (digest, data) in
        [(layer.sha256_digest(), layer.data), (config.sha256_digest(), config.data)]
    {
        if !client.blob_exists(reference, &digest).await? {
            client.push_blob(reference, data, &digest).await?;
        }
    }
    let media_type = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
    client.push_manifest_raw(reference, manifest, media_type).await.map(drop)
}

fn hint(error: &OciDistributionError, host: &str, plain_http: bool) -> String {
    use OciDistributionError::{
        AuthenticationFailure, RequestError, ServerError, UnauthorizedError,
    };
    let is_denied = match error {
        AuthenticationFailure(_) | UnauthorizedError { .. } => true,
        ServerError { code, .. } => matches!(code, 401 | 403),
        RequestError(error) => {
            error.status().is_some_and(|code| matches!(code.as_u16(), 401 | 403))
        }
        _ => false,
    };
    match error {
        _ if is_denied => format!("sign in as someone who may push there: docker login {host}"),
        RequestError(_) if plain_http => "check the address, and that it serves plain HTTP".into(),
        RequestError(_) => "check the address; a registry without TLS needs --plain-http".into(),
        _ => "check that the repository exists, if this registry does not create them".into(),
    }
}

fn credentials(host: &str) -> Result<RegistryAuth, Failure> {
    let home = || Some(env::home_dir()?.join(".docker"));
    let Some(folder) = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(home) else {
        return Ok(RegistryAuth::Anonymous);
    };
    let file = folder.join("config.json");
    let unusable = |reason: &dyn std::fmt::Display| {
        Failure::unable(format!(
            "cannot take the credentials for {host} from {}: {reason}\n  hint: repair the file, or point DOCKER_CONFIG at another folder",
            file.display()
        ))
    };
    let config = match fs::read(&file) {
        Ok(config) => config,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(RegistryAuth::Anonymous);
        }
        Err(error) => return Err(unusable(&error)),
    };
    let server = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
    match docker_credential::get_credential_from_reader(&config[..], server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password))
        }
        // Azure, which issues these, takes one as the password of this user.
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(RegistryAuth::Basic("00000000-0000-0000-0000-000000000000".into(), token))
        }
        Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(RegistryAuth::Anonymous),
        // A helper also fails when it has nothing for a registry, which may need nothing.
        Err(CredentialRetrievalError::HelperFailure { helper, stdout, stderr }) => {
            let said = format!("{stdout} {stderr}");
            output::warning(format!(
                "pushing without credentials, as {helper} said: {}",
                said.trim()
            ));
            Ok(RegistryAuth::Anonymous)
        }
        Err(error) => Err(unusable(&error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_needs_a_host_and_gets_candor_appended() {
        for (text, expected) in [
            ("registry.example/team/", Ok("registry.example team/candor")),
            ("localhost:5000", Ok("localhost:5000 candor")),
            ("team", Err("registry's host")),
            ("http://registry.example", Err("--plain-http")),
            ("registry.example/Team", Err("lower case")),
            ("registry.example/team:v1", Err("no tag")),
        ] {
            match (text.parse::<Repository>(), expected) {
                (Ok(found), Ok(name)) => assert_eq!(format!("{} {}", found.host, found.path), name),
                (Err(error), Err(part)) => assert!(error.contains(part), "{text}: {error}"),
                (found, _) => panic!("{text}: {found:?}"),
            }
        }
    }
}
