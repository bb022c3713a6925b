//! Reads a store's endpoint and keys from the variables of rclone and of AWS.

use std::collections::BTreeMap;

use candor_api::quoted;
use reqwest::Url;

use super::Failure;

/// The options of rclone that are honoured, or that make no difference to a download.
const KNOWN_OPTIONS: [&str; 15] = [
    "TYPE",
    "PROVIDER",
    "ENDPOINT",
    "REGION",
    "ENV_AUTH",
    "ACCESS_KEY_ID",
    "SECRET_ACCESS_KEY",
    "SESSION_TOKEN",
    "ANONYMOUS",
    "SERVICE_ACCOUNT_CREDENTIALS",
    "SERVICE_ACCOUNT_FILE",
    "ACL",
    "LOCATION_CONSTRAINT",
    "NO_CHECK_BUCKET",
    "PROJECT_NUMBER",
];
/// The ways in which AWS gives a pod a role. Each needs all of its variables.
const ROLES: [&[&str]; 3] = [
    &["aws_web_identity_token_file", "aws_role_arn"],
    &["aws_container_credentials_relative_uri"],
    &["aws_container_credentials_full_uri", "aws_container_authorization_token_file"],
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Service {
    S3,
    Google,
}

/// Not `Debug`, since it holds keys.
pub(super) struct Remote {
    pub(super) service: Service,
    /// By the names that `object_store` gives them.
    pub(super) settings: BTreeMap<&'static str, String>,
    /// When false with no keys among the settings, instance metadata is asked for some.
    pub(super) is_anonymous: bool,
    pub(super) warnings: Vec<String>,
}

struct Variables<'a> {
    env: &'a BTreeMap<String, String>,
    /// `RCLONE_CONFIG_<REMOTE>_`.
    prefix: String,
}

impl Remote {
    pub(super) fn configure(name: &str, env: &BTreeMap<String, String>) -> Result<Self, Failure> {
        let prefix = format!("RCLONE_CONFIG_{}_", name.to_uppercase().replace('-', "_"));
        let variables = Variables { env, prefix };
        let unsupported = |problem| Failure::Settings {
            problem,
            hint: format!(
                "set {}TYPE to s3 or gcs in the Secret of `envSecretRefName`, or use s3://, gs://, https:// or pvc://",
                variables.prefix
            ),
        };
        let mut remote = match (variables.option("TYPE"), name) {
            (Some("s3"), _) | (None, "s3") => variables.s3()?,
            (Some("gcs" | "google cloud storage"), _) | (None, "gs") => variables.google()?,
            (Some(other), _) => {
                Err(unsupported(format!("{} is not a supported store", quoted(other))))?
            }
            (None, _) => Err(unsupported(format!("no remote is named {}", quoted(name))))?,
        };
        let is_ignored = |key: &&String| {
            key.strip_prefix(&variables.prefix)
                .is_some_and(|option| !KNOWN_OPTIONS.contains(&option))
        };
        let ignored = env.keys().filter(is_ignored);
        remote.warnings.extend(ignored.map(|key| format!("{} has no effect", quoted(key))));
        Ok(remote)
    }

    fn new<'a>(
        service: Service,
        is_anonymous: bool,
        settings: impl IntoIterator<Item = (&'static str, Option<&'a str>)>,
    ) -> Self {
        let settings = settings.into_iter().filter_map(|(key, value)| Some((key, value?.into())));
        Self { service, settings: settings.collect(), is_anonymous, warnings: Vec::new() }
    }
}

impl Variables<'_> {
    /// Trimmed, since a Secret made with `echo` ends in a newline.
    fn get(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn option(&self, name: &str) -> Option<&str> {
        self.get(&format!("{}{name}", self.prefix))
    }

    fn s3(&self) -> Result<Remote, Failure> {
        let wants_ambient = switch(self.option("ENV_AUTH")) == Some(true);
        // As in rclone, the keys of AWS reach a configured remote only if it asks for them.
        let uses_aws = wants_ambient || self.option("TYPE").is_none();
        let aws = |name: &str| self.get(&name.to_uppercase()).filter(|_| uses_aws);
        let names = ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"];
        let [id, secret, token] = match names.map(|name| self.option(name)) {
            [None, None, _] => names.map(|name| aws(&format!("AWS_{name}"))),
            own => own,
        };
        let region = self.option("REGION").or(aws("AWS_REGION")).or(aws("AWS_DEFAULT_REGION"));
        // These end up in a header.
        let is_plain = |text: &&str| text.bytes().all(|byte| byte.is_ascii_graphic());
        if id.is_some() != secret.is_some() || ![id, token, region].iter().flatten().all(is_plain) {
            return Err(Failure::Settings {
                problem: "the S3 keys are incomplete or malformed".into(),
                hint: "give both ACCESS_KEY_ID and SECRET_ACCESS_KEY, in ASCII without spaces"
                    .into(),
            });
        }
        let endpoint =
            self.option("ENDPOINT").or(aws("AWS_ENDPOINT_URL_S3")).or(aws("AWS_ENDPOINT_URL"));
        let endpoint = endpoint.map(|written| self.endpoint(written)).transpose()?;
        let role = ROLES.into_iter().find(|names| names.iter().all(|name| aws(name).is_some()));
        let settings = [
            ("access_key_id", id),
            ("secret_access_key", secret),
            ("session_token", token),
            ("region", region),
            ("endpoint", endpoint.as_deref()),
        ];
        let of_role = role.into_iter().flatten().map(|&name| (name, aws(name)));
        let is_anonymous = id.is_none() && role.is_none() && !wants_ambient;
        Ok(Remote::new(Service::S3, is_anonymous, settings.into_iter().chain(of_role)))
    }

    fn google(&self) -> Result<Remote, Failure> {
        let key = self.option("SERVICE_ACCOUNT_CREDENTIALS");
        let file = self.option("SERVICE_ACCOUNT_FILE").filter(|_| key.is_none());
        let has_identity = key.or(file).is_some() || switch(self.option("ENV_AUTH")) == Some(true);
        let is_anonymous = switch(self.option("ANONYMOUS")).unwrap_or(!has_identity);
        let endpoint = self.option("ENDPOINT").map(|written| self.endpoint(written)).transpose()?;
        let identity = [
            ("service_account_key", key),
            ("service_account_path", file),
            ("application_credentials", self.get("GOOGLE_APPLICATION_CREDENTIALS")),
        ];
        let settings = identity.into_iter().filter(|_| !is_anonymous);
        let settings = settings.chain([("base_url", endpoint.as_deref())]);
        Ok(Remote::new(Service::Google, is_anonymous, settings))
    }

    /// One without a scheme uses TLS unless `USE_SSL` is off.
    fn endpoint(&self, written: &str) -> Result<String, Failure> {
        let address = match switch(self.get("USE_SSL")) {
            _ if written.contains("://") => written.to_owned(),
            Some(false) => format!("http://{written}"),
            _ => format!("https://{written}"),
        };
        match Url::parse(&address) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => {
                Ok(super::web::without_secrets(url.as_str()).trim_end_matches('/').to_owned())
            }
            _ => Err(Failure::Settings {
                problem: "the store's endpoint is not a web address".into(),
                hint: "write it as in https://s3.example.com:9000".into(),
            }),
        }
    }
}

fn switch(value: Option<&str>) -> Option<bool> {
    match value?.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" => Some(true),
        "false" | "0" | "no" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Remote;

    /// `R_` stands for the remote's prefix.
    fn configure(name: &str, variables: &str) -> String {
        let prefix = format!("RCLONE_CONFIG_{}_", name.to_uppercase());
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        let expand =
            |key: &str| key.strip_prefix("R_").map_or(key.into(), |it| format!("{prefix}{it}"));
        let env = pairs.map(|(key, value)| (expand(key), value.to_owned())).collect();
        let remote = match Remote::configure(name, &env) {
            Ok(remote) => remote,
            Err(failure) => return failure.to_string(),
        };
        let who = if remote.is_anonymous { "anonymous" } else { "signed" };
        let settings = remote.settings.iter().map(|(key, value)| format!("{key}={value}"));
        let head = format!("{:?} {who}", remote.service);
        [head].into_iter().chain(settings).chain(remote.warnings).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_store_is_anonymous_unless_the_settings_give_or_ask_for_an_identity() {
        for (name, variables, expected) in [
            ("s3", "", "S3 anonymous"),
            ("s3", "R_ENV_AUTH=false", "S3 anonymous"),
            ("s3", "AWS_ROLE_ARN=r", "S3 anonymous"),
            ("s3", "R_ENV_AUTH=true", "S3 signed"),
            (
                "s3",
                "AWS_ROLE_ARN=r AWS_WEB_IDENTITY_TOKEN_FILE=f",
                "S3 signed aws_role_arn=r aws_web_identity_token_file=f",
            ),
            (
                "s3",
                "AWS_ACCESS_KEY_ID=a\n AWS_SECRET_ACCESS_KEY=b AWS_ENDPOINT_URL=minio:9000 USE_SSL=false",
                "S3 signed access_key_id=a endpoint=http://minio:9000 secret_access_key=b",
            ),
            (
                "mys3",
                "R_TYPE=s3 R_ACCESS_KEY_ID=a R_SECRET_ACCESS_KEY=b R_ENDPOINT=minio/ AWS_SESSION_TOKEN=t",
                "S3 signed access_key_id=a endpoint=https://minio secret_access_key=b",
            ),
            ("mys3", "R_TYPE=s3 AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b", "S3 anonymous"),
            ("s3", "R_V2_AUTH=true", "S3 anonymous `RCLONE_CONFIG_S3_V2_AUTH` has no effect"),
            ("gs", "GOOGLE_APPLICATION_CREDENTIALS=f", "Google anonymous"),
            ("gs", "R_SERVICE_ACCOUNT_CREDENTIALS={}", "Google signed service_account_key={}"),
            ("gs", "R_ANONYMOUS=false", "Google signed"),
            ("s3", "AWS_ACCESS_KEY_ID=a", "the S3 keys are incomplete or malformed"),
            ("s3", "R_ENDPOINT=ftp://minio", "the store's endpoint is not a web address"),
            ("az", "R_TYPE=azureblob", "`azureblob` is not a supported store"),
            ("mys3", "", "no remote is named `mys3`"),
        ] {
            assert_eq!(configure(name, variables), expected, "{name} {variables}");
        }
    }
}
