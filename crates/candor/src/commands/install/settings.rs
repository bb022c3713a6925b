//! The flags that change the cluster-wide settings.

use std::collections::BTreeMap;

use candor_api::Settings;
use http::Uri;

use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Settings, kept by later installs")]
#[group(id = "settings")]
pub(super) struct Flags {
    /// Set one, such as runtime-image.python=IMAGE or function.limits.memory=1Gi
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    set: Vec<(String, String)>,

    /// Return one to its default
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,

    /// The index from which pods install Python packages
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pip_index_url: Option<Uri>,

    /// The registry from which pods install Node packages
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    npm_registry: Option<Uri>,

    /// The Secret with which Candor's image is pulled, in candor-system and beside each function
    #[arg(long, value_name = "NAME")]
    pull_secret: Option<String>,
}

/// New values by key. `None` removes the key.
pub(super) struct Changes(BTreeMap<String, Option<String>>);

impl Flags {
    pub(super) fn changes(&self) -> Result<Changes, Failure> {
        let mut set = BTreeMap::new();
        if let Some(url) = &self.pip_index_url {
            set.insert("installer-env.PIP_INDEX_URL".into(), url.to_string());
            // pip skips an index without TLS unless it is told to trust the host.
            if let (Some("http"), Some(host)) = (url.scheme_str(), url.host()) {
                let port = url.port_u16().unwrap_or(80);
                set.insert("installer-env.PIP_TRUSTED_HOST".into(), format!("{host}:{port}"));
            }
        }
        if let Some(url) = &self.npm_registry {
            set.insert("installer-env.npm_config_registry".into(), url.to_string());
        }
        set.extend(self.pull_secret.clone().map(|name| ("pull-secret".into(), name)));
        set.extend(self.set.iter().cloned());

        let (_, problems) = Settings::parse(set.clone());
        if !problems.is_empty() {
            let problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
            return Err(Failure::unable(format!("invalid settings:\n{}", problems.join("\n"))));
        }
        if let Some(key) = self.unset.iter().find(|key| set.contains_key(*key)) {
            return Err(Failure::unable(format!("{key} is both set and unset\n  hint: drop one")));
        }
        for (key, _) in set.iter().filter(|(_, value)| holds_credentials(value)) {
            output::warning(format!(
                "{key} holds credentials, which anyone who can read a function's pod will see\n  hint: give the function the variable from a Secret instead"
            ));
        }
        let removed = self.unset.iter().map(|key| (key.clone(), None));
        Ok(Changes(set.into_iter().map(|(key, value)| (key, Some(value))).chain(removed).collect()))
    }
}

impl Changes {
    pub(super) fn applied_to(
        &self,
        mut data: BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        for (key, value) in &self.0 {
            match value {
                Some(value) => data.insert(key.clone(), value.clone()),
                None => data.remove(key),
            };
        }
        data
    }

    pub(super) fn removed(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key.as_str())
    }
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.into()))
}

fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let url = text.parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        .ok_or("write it as a URL that starts with https:// or http://")
}

fn holds_credentials(value: &str) -> bool {
    parse_url(value).is_ok_and(|url| url.authority().is_some_and(|it| it.as_str().contains('@')))
}
