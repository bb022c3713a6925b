//! The image mirror on every node: its flags, its installation and its removal.

mod manifests;
mod rollout;

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::time::Duration;

use candor_api::Quantity;
use candor_registry::{AllowedHost, Image, Upstream};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};

use super::apply;
use super::manifests::{Manifest, Operator, Stays};
use super::uninstall::Removal;
use crate::cluster::failed;
pub(super) use crate::commands::node::NAME;
use crate::failure::Failure;
use crate::output;

/// The annotation of the DaemonSet that holds [`Settings`].
const SETTINGS: &str = "candor.run/mirror";
const PUBLIC: [&str; 7] = [
    "docker.io",
    "gcr.io",
    "ghcr.io",
    "mcr.microsoft.com",
    "public.ecr.aws",
    "quay.io",
    "registry.k8s.io",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Image mirror, kept by later installs")]
#[group(id = "mirror-flags")]
pub(super) struct Flags {
    /// Run a peer-to-peer image mirror on every node, and point containerd at it
    #[arg(long)]
    mirror: bool,

    /// Remove the mirror, and restore containerd's hosts
    #[arg(long, conflicts_with = "mirror")]
    no_mirror: bool,

    /// A registry to mirror [default: Candor's own, and the large public ones]
    #[arg(long, value_name = "NAME[=URL]", requires = "mirror", value_parser = parse_upstream)]
    mirror_upstream: Vec<String>,

    /// A private or plain-HTTP host to which a registry may send the mirror for tokens or layers
    #[arg(long, value_name = "HOST[:PORT]", requires = "mirror")]
    mirror_allow_host: Vec<AllowedHost>,

    /// The most that each node stores [default: 10Gi]
    #[arg(long, value_name = "SIZE", requires = "mirror", value_parser = parse_size)]
    mirror_store_size: Option<u64>,

    /// The port that it takes on each node [default: 5050]
    #[arg(long, value_name = "PORT", requires = "mirror", value_parser = clap::value_parser!(u16).range(1024..))]
    mirror_port: Option<u16>,

    /// containerd's configuration on the nodes [default: /etc/containerd/config.toml]
    #[arg(long, value_name = "FILE", requires = "mirror", value_parser = parse_config)]
    containerd_config: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Settings {
    /// Empty for the default ones.
    upstreams: Vec<String>,
    allowed_hosts: Vec<String>,
    store_bytes: u64,
    port: u16,
    containerd_config: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            upstreams: Vec::new(),
            allowed_hosts: Vec::new(),
            store_bytes: 10 << 30,
            port: 5050,
            containerd_config: "/etc/containerd/config.toml".into(),
        }
    }
}

/// What an install does about the mirror.
pub(super) enum Intent {
    Run(Settings),
    Remove,
    Nothing,
}

impl Flags {
    /// `installed` is the cluster's DaemonSet.
    pub(super) fn intent(&self, installed: Option<&DaemonSet>) -> Result<Intent, Failure> {
        let stored = installed.and_then(|set| set.annotations().get(SETTINGS));
        // A DaemonSet without settings is one whose removal was interrupted.
        if self.no_mirror || (!self.mirror && stored.is_none()) {
            let is_there = self.no_mirror || installed.is_some();
            return Ok(if is_there { Intent::Remove } else { Intent::Nothing });
        }
        let stored = serde_json::from_str::<Settings>(stored.map_or("{}", String::as_str));
        let stored = stored.map_err(|error| Failure::unable(format!(
            "cannot read the annotation {SETTINGS} of daemonset/{NAME}: {error}\n  hint: install with --no-mirror, and then with --mirror"
        )))?;
        let or_stored = |given: Vec<_>, stored| if given.is_empty() { stored } else { given };
        let allowed_hosts = self.mirror_allow_host.iter().map(ToString::to_string).collect();
        Ok(Intent::Run(Settings {
            upstreams: or_stored(self.upstreams()?, stored.upstreams),
            allowed_hosts: or_stored(allowed_hosts, stored.allowed_hosts),
            store_bytes: self.mirror_store_size.unwrap_or(stored.store_bytes),
            port: self.mirror_port.unwrap_or(stored.port),
            containerd_config: self.containerd_config.clone().unwrap_or(stored.containerd_config),
        }))
    }

    fn upstreams(&self) -> Result<Vec<String>, Failure> {
        let mut by_name = BTreeMap::new();
        for text in &self.mirror_upstream {
            let name = text.split('=').next().unwrap_or(text);
            if by_name.insert(name, text).is_some_and(|earlier| earlier != text) {
                return Err(Failure::unable(format!(
                    "--mirror-upstream gives {name} two addresses\n  hint: drop one"
                )));
            }
        }
        Ok(by_name.into_values().cloned().collect())
    }
}

impl Settings {
    fn upstreams(&self, own_image: &str) -> Vec<String> {
        if !self.upstreams.is_empty() {
            return self.upstreams.clone();
        }
        let own = own_image.parse::<Image>().ok();
        let own = own.as_ref().map(|image| image.repository.registry());
        let own = own.filter(|name| !PUBLIC.contains(name));
        PUBLIC.into_iter().chain(own).map(String::from).collect()
    }
}

impl Intent {
    pub(super) fn manifests(&self, operator: &Operator) -> Vec<Manifest> {
        match self {
            Self::Run(settings) => manifests::all(operator, settings),
            Self::Remove | Self::Nothing => Vec::new(),
        }
    }

    pub(super) async fn carry_out(
        &self,
        client: &Client,
        operator: &Operator,
        timeout: Duration,
    ) -> Result<(), Failure> {
        match self {
            Self::Nothing => Ok(()),
            Self::Remove => {
                remove(&Removal::new(client, Stays::UntilUninstall, timeout)).await.map(drop)
            }
            Self::Run(_) => {
                output::progress("applying the mirror");
                for manifest in self.manifests(operator) {
                    apply(client, &manifest).await?;
                }
                let away = rollout::finish(client, timeout).await?;
                if !away.is_empty() {
                    output::warning(format!(
                        "did not wait for the mirror on nodes that are not ready: {away}"
                    ));
                }
                Ok(())
            }
        }
    }
}

fn daemon_sets(client: &Client) -> Api<DaemonSet> {
    Api::namespaced(client.clone(), NAME)
}

pub(super) async fn installed(client: &Client) -> Result<Option<DaemonSet>, Failure> {
    let stored = daemon_sets(client).get_opt(NAME).await;
    stored.map_err(|error| failed("read the mirror's DaemonSet", &error))
}

/// False if nothing of it was there.
///
/// A pod restores its node as it stops, but one that was killed has not. So every node first runs
/// a pod that does nothing else, and whose readiness is the proof.
pub(super) async fn remove(removal: &Removal<'_>) -> Result<bool, Failure> {
    let client = removal.client;
    if installed(client).await?.is_some() {
        output::progress("restoring containerd's hosts on each node");
        let restoring = Patch::Strategic(manifests::restoring());
        let patched = daemon_sets(client).patch(NAME, &PatchParams::default(), &restoring).await;
        patched.map_err(|error| failed("stop the mirror", &error))?;
        let away = rollout::finish(client, removal.timeout).await.inspect_err(|_| {
            output::warning(format!(
                "not every node is restored\n  hint: to go on without that, run `kubectl delete daemonset {NAME} -n {NAME}` first"
            ));
        })?;
        if !away.is_empty() {
            output::warning(format!(
                "nodes that are not ready may still try the mirror before the registry: {away}\n  hint: there, delete the lines that name Candor from each hosts.toml, and what is between them"
            ));
        }
    }
    removal.delete_all(&manifests::all(&Operator::default(), &Settings::default())).await
}

/// A name alone stays so, as each node knows where it gets that registry from.
fn parse_upstream(text: &str) -> Result<String, candor_registry::NameError> {
    let upstream: Upstream = text.parse()?;
    Ok(if text.contains('=') { upstream.to_string() } else { upstream.name().to_owned() })
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse().ok().map(Quantity::units);
    bytes.filter(|bytes| *bytes >= 1 << 20).ok_or("write a size of 1Mi or more, such as 10Gi")
}

/// Its folder gets mounted for writing, so it must be containerd's own.
fn parse_config(text: &str) -> Result<String, &'static str> {
    let parts: Vec<_> = Path::new(text).components().collect();
    match parts.as_slice() {
        [Component::RootDir, below @ ..]
            if below.len() > 2 && !below.contains(&Component::ParentDir) =>
        {
            Ok(std::path::PathBuf::from_iter(&parts).display().to_string())
        }
        _ => Err("write the file's whole path, such as /etc/containerd/config.toml"),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: Flags,
    }

    fn intent(line: &str, annotations: Option<serde_json::Value>) -> Result<String, String> {
        let words = ["install"].into_iter().chain(line.split_whitespace());
        let flags = Line::try_parse_from(words).map_err(|error| error.to_string())?.flags;
        let set = annotations.map(|it| json!({"metadata": {"annotations": it}}));
        let set = set.map(|set| serde_json::from_value(set).unwrap());
        Ok(match flags.intent(set.as_ref()).map_err(|failure| format!("{failure:?}"))? {
            Intent::Run(it) => format!("{} {}", it.port, it.upstreams("own.example/c:1").join(" ")),
            Intent::Remove => "remove".into(),
            Intent::Nothing => "nothing".into(),
        })
    }

    #[test]
    fn a_later_install_keeps_what_it_does_not_name() {
        let stored = || Some(json!({SETTINGS: r#"{"port": 2000, "upstreams": ["a.example"]}"#}));
        for (line, installed, expected) in [
            ("", None, "nothing"),
            ("--mirror", None, &format!("5050 {} own.example", PUBLIC.join(" "))),
            ("", stored(), "2000 a.example"),
            ("--mirror --mirror-port 3000", stored(), "3000 a.example"),
            ("--mirror --mirror-upstream B.example", stored(), "2000 b.example"),
            ("--no-mirror", stored(), "remove"),
            ("", Some(json!({})), "remove"),
        ] {
            assert_eq!(intent(line, installed).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn mistakes_are_refused() {
        for (line, words) in [
            ("--mirror-port 2000", "--mirror"),
            ("--mirror --no-mirror", "cannot be used with"),
            ("--mirror --mirror-port 80", "1024"),
            ("--mirror --mirror-store-size 10", "10Gi"),
            ("--mirror --mirror-upstream ../etc", "../etc"),
            ("--mirror --mirror-upstream a.b --mirror-upstream a.b=http://c", "two addresses"),
            ("--mirror --containerd-config /etc/containerd", "whole path"),
            ("--mirror --containerd-config /etc/x/../config.toml", "whole path"),
        ] {
            let error = intent(line, None).unwrap_err();
            assert!(error.contains(words), "{line}: {error}");
        }
    }
}
