//! The manifests that a command is given.

use std::io::Write;
use std::path::PathBuf;

use candor_manifest::{Document, Loaded, Options, Reader, Template};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::IngressClass;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Server, failed, parse_name, server_of};
use crate::delivery::Kept;
use crate::failure::Failure;

#[derive(clap::Args, Clone)]
pub(crate) struct Input {
    /// Manifests, Templates, folders of them, folders with a serverless.yml or kustomization.yaml, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub(crate) paths: Vec<PathBuf>,

    /// A Template's parameter, or the value of ${opt:KEY} in a serverless.yml; may be repeated
    #[arg(short, long = "param", value_name = "KEY=VALUE", value_parser = parameter)]
    parameters: Vec<(String, String)>,

    /// A file of KEY=VALUE lines, which -p overrides; may be repeated
    #[arg(long = "param-file", value_name = "FILE")]
    parameter_files: Vec<PathBuf>,

    /// Gives a Route without a host NAME-NAMESPACE.DOMAIN [default: localhost]
    #[arg(long, value_name = "DOMAIN", env = "CANDOR_ROUTE_DOMAIN", hide_env_values = true, value_parser = domain)]
    route_domain: Option<String>,

    #[arg(skip)]
    is_for_cluster: bool,
}

/// The input as it suits one cluster.
pub(crate) struct Fitted {
    /// With the Secrets that keep generated values.
    pub(crate) documents: Vec<Document>,
    pub(crate) templates: Vec<(Template, Kept)>,
    /// What the input may have given before, and does not give now.
    pub(crate) superseded: Vec<Value>,
}

impl Input {
    /// Makes errors of the mistakes that harm only on a cluster.
    pub(crate) fn for_cluster(self) -> Self {
        Self { is_for_cluster: true, ..self }
    }

    /// Loads the paths without printing anything, whatever mistakes they have.
    pub(crate) fn read(&self) -> Result<Loaded, Failure> {
        candor_manifest::load(&self.paths, &self.options()).map_err(Failure::unable)
    }

    /// Loads the paths and prints their mistakes. Fails if any is an error.
    pub(crate) fn load(&self) -> Result<Loaded, Failure> {
        report(self.read()?)
    }

    /// Like [`load`](Self::load), but leaves alone the kinds of OpenShift that the cluster has, and
    /// gives Templates the values that they generated before. Connects only if either matters.
    pub(crate) async fn load_for(&self, cluster: &Cluster) -> Result<Fitted, Failure> {
        let (mut reader, mut options) = (Reader::default(), self.options());
        let mut load =
            |options: &Options| reader.load(&self.paths, options).map_err(Failure::unable);
        let mut loaded = load(&options)?;
        let mut kept = Vec::new();
        let depends_on_cluster =
            !loaded.openshift_groups.is_empty() || !loaded.templates.is_empty();
        if depends_on_cluster && !loaded.has_errors() {
            let client = cluster.connect().await?;
            for &group in &loaded.openshift_groups {
                if server_of(&client, group).await? == Server::Another {
                    options.native_groups.insert(group.to_owned());
                }
            }
            options.namespace = Some(client.default_namespace().to_owned());
            if !loaded.superseded.is_empty() {
                look_up_for_routes(&client, &loaded, &mut options).await?;
            }
            kept = Kept::find(&client, &loaded.templates, &loaded.documents).await?;
            options.kept_values = kept.iter().map(Kept::values).collect();
            loaded = load(&options)?;
        }
        let Loaded { mut documents, templates, superseded, .. } = report(loaded)?;
        let templates: Vec<_> = templates.into_iter().zip(kept).collect();
        documents.extend(templates.iter().filter_map(|(template, kept)| kept.document(template)));
        Ok(Fitted { documents, templates, superseded })
    }

    fn options(&self) -> Options {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        Options {
            parameters: self.parameters.iter().cloned().collect(),
            parameter_files: self.parameter_files.clone(),
            environment,
            is_for_cluster: self.is_for_cluster,
            route_domain: self.route_domain.clone().filter(|domain| !domain.is_empty()),
            ..Options::default()
        }
    }
}

/// What the user may not read stays unknown, and the Routes that need it then say so.
async fn look_up_for_routes(
    client: &Client,
    loaded: &Loaded,
    options: &mut Options,
) -> Result<(), Failure> {
    let is_forbidden =
        |error: &kube::Error| matches!(error, kube::Error::Api(it) if it.code == 403);
    let classes = match Api::<IngressClass>::all(client.clone()).list(&Default::default()).await {
        Err(error) if is_forbidden(&error) => Vec::new(),
        listed => listed.map_err(|error| failed("list the ingress classes", &error))?.items,
    };
    let controller = |class: IngressClass| class.metadata.name.zip(class.spec?.controller);
    options.ingress_controllers = classes.into_iter().filter_map(controller).collect();
    for (namespace, name) in loaded.absent_services.iter().filter(|it| parse_name(&it.1).is_ok()) {
        let namespace = namespace.as_deref().unwrap_or(client.default_namespace());
        let service =
            match Api::<Service>::namespaced(client.clone(), namespace).get_opt(name).await {
                Err(error) if is_forbidden(&error) => None,
                found => found.map_err(|error| failed(format!("read service/{name}"), &error))?,
            };
        options.cluster_services.extend(service.map(|service| json!(service)));
    }
    Ok(())
}

/// Prints the mistakes. Fails if any is an error.
pub(crate) fn report(loaded: Loaded) -> Result<Loaded, Failure> {
    for diagnostic in &loaded.diagnostics {
        // With stderr gone, nowhere is left to report that.
        let _ = anstream::stderr().write_all(format!("{diagnostic:#}\n\n").as_bytes());
    }
    if loaded.has_errors() { Err(Failure::REPORTED) } else { Ok(loaded) }
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Takes it as a DNS record has it too, such as `*.Apps.example.com.`. Empty means unset.
fn domain(text: &str) -> Result<String, &'static str> {
    let domain = text.trim_start_matches("*.").trim_matches('.').to_ascii_lowercase();
    let is_label = |label: &str| parse_name(label).is_ok() && !label.ends_with('-');
    let is_valid = text.is_empty() || domain.split('.').all(is_label);
    is_valid.then_some(domain).ok_or("write a domain such as apps.example.com")
}
