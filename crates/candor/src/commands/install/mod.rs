//! `candor install` and `candor uninstall`.

mod binary;
mod image;
mod manifests;
mod mirror;
mod registry;
mod rivals;
mod settings;
mod store_volume;
mod uninstall;
mod wait;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use candor_api::{Kind, OPERATOR, SYSTEM_NAMESPACE, Settings};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use self::binary::Binary;
use self::image::Image;
use self::manifests::store::Store;
use self::manifests::{Manifest, Operator};
use self::registry::Repository;
use self::settings::Changes;
pub(crate) use self::uninstall::Uninstall;
use crate::cluster::{Cluster, failed, parse_kind};
use crate::delivery::parse_duration;
use crate::failure::Failure;
use crate::output;

const AFTER_AN_UPGRADE: &str = "\
functions, models and NATS consumers now move to it, three at a time, and those that sleep after they next wake
  one that fails keeps its earlier pods, and three failures stop the rest
  to watch: kubectl get functions,seldondeployments -A -o custom-columns=\
NAMESPACE:.metadata.namespace,NAME:.metadata.name,LATEST:.status.revision,SERVING:.status.lastGoodRevision,WARNINGS:.status.warnings
  keep the earlier image in the registry until LATEST and SERVING agree for each";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  candor install --registry registry.example.com/team --mirror")]
pub(crate) struct Install {
    /// Push Candor's image to HOST/PATH/candor, where the nodes can pull it
    #[arg(long, value_name = "HOST/PATH", required_unless_present = "image")]
    registry: Option<Repository>,

    /// Talk to the registry over HTTP, without TLS
    #[arg(long, conflicts_with = "image")]
    plain_http: bool,

    /// The static Linux build of Candor to put in the image [default: this one]
    #[arg(long, value_name = "FILE", conflicts_with = "image")]
    binary: Option<PathBuf>,

    /// Use this image of Candor, and push none
    #[arg(long, conflicts_with = "registry", value_parser = registry::parse_image)]
    image: Option<String>,

    /// Install even if another running controller serves the same kinds
    #[arg(long)]
    take_over: bool,

    /// Print the manifests, and contact neither the registry nor the cluster
    #[arg(long)]
    dry_run: bool,

    /// With --dry-run, leave out dc or is, which OpenShift serves itself; may be repeated
    #[arg(long, value_name = "KIND", requires = "dry_run", value_parser = parse_native_kind)]
    without: Vec<Kind>,

    /// How long to wait for the operator, and for the mirror
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    settings: settings::Flags,

    #[command(flatten)]
    mirror: mirror::Flags,

    #[command(flatten)]
    cluster: Cluster,
}

impl Install {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        refuse_other_namespace(&self.cluster)?;
        let changes = self.settings.changes()?;
        let binary = self.registry.as_ref().map(|_| Binary::read(self.binary.as_deref()));
        let binary = binary.transpose()?;
        let built = binary.as_ref().map(Image::build).transpose()?;
        let built = self.registry.as_ref().zip(built);
        let mut operator = Operator {
            image: match &built {
                Some((repository, image)) => repository.reference(image),
                None => self.image.clone().unwrap_or_default(),
            },
            architecture: binary.as_ref().map(|binary| binary.architecture),
            replicas: 1,
            settings: changes.applied_to(BTreeMap::new()),
            without: self.without.clone(),
            store: Store::default(),
        };
        if self.dry_run {
            let claim = manifests::store::use_named_class(&mut operator);
            let mut all = manifests::all(&operator);
            all.extend(claim);
            all.extend(self.mirror.intent(None)?.manifests(&operator));
            return output::data(manifests::yaml(&all)?);
        }

        // Whatever can refuse comes before the first write.
        let client = self.cluster.connect().await?;
        if let Some(binary) = &binary {
            binary.check_runs_on(&node_architectures(&client).await?)?;
        }
        rivals::check(&client, self.take_over).await?;
        operator.without = rivals::native_kinds(&client).await?;
        operator.settings = changes.applied_to(stored_settings(&client).await?);
        let (replicas, former_image) = stored_operator(&client).await?;
        operator.replicas = operator.replicas.max(replicas);
        operator.store = store_volume::running(&client, &operator).await?;
        let mirror = self.mirror.intent(mirror::installed(&client).await?.as_ref())?;
        if let Some(name) = operator.pull_secret() {
            check_pull_secret(&client, SYSTEM_NAMESPACE, &name).await?;
            if matches!(mirror, mirror::Intent::Run(_)) {
                check_pull_secret(&client, mirror::NAME, &name).await?;
            }
        }

        if let Some((repository, image)) = built {
            repository.push(image, self.plain_http).await?;
        }
        remove_settings(&client, &changes).await?;
        output::progress("applying the CRDs, the roles and the operator");
        for manifest in manifests::all(&operator) {
            apply(&client, &manifest).await?;
        }
        wait::until_ready(&client, self.timeout).await?;
        store_volume::settle(&client, &operator, self.timeout).await?;
        // Only now, when the image is known to run, does it go to every node.
        mirror.carry_out(&client, &operator, self.timeout).await?;
        output::result(format!("Candor is ready in {SYSTEM_NAMESPACE}, as {}", operator.image))?;
        if former_image.is_some_and(|image| image != operator.image) {
            output::progress(AFTER_AN_UPGRADE);
        }
        Ok(())
    }
}

fn parse_native_kind(text: &str) -> Result<Kind, &'static str> {
    parse_kind(text).ok().filter(|kind| kind.is_openshifts()).ok_or("write dc or is")
}

fn refuse_other_namespace(cluster: &Cluster) -> Result<(), Failure> {
    match cluster.namespace.as_deref() {
        None | Some(SYSTEM_NAMESPACE) => Ok(()),
        Some(_) => Err(Failure::unable(format!(
            "Candor always lives in {SYSTEM_NAMESPACE}, and serves every namespace from there\n  hint: leave out --namespace"
        ))),
    }
}

async fn node_architectures(client: &Client) -> Result<BTreeSet<String>, Failure> {
    let linux = ListParams::default().labels("kubernetes.io/os=linux");
    let nodes = Api::<Node>::all(client.clone()).list_metadata(&linux).await;
    let nodes = nodes.map_err(|error| failed("list the nodes", &error))?;
    Ok(nodes.iter().filter_map(|node| node.labels().get("kubernetes.io/arch").cloned()).collect())
}

fn config_maps(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}

async fn stored_settings(client: &Client) -> Result<BTreeMap<String, String>, Failure> {
    let stored = config_maps(client).get_opt(Settings::CONFIG_MAP).await;
    let stored = stored.map_err(|error| failed("read the settings", &error))?;
    Ok(stored.and_then(|map| map.data).unwrap_or_default())
}

/// Applying alone would leave a key that someone else has written too.
async fn remove_settings(client: &Client, changes: &Changes) -> Result<(), Failure> {
    let nulls: BTreeMap<_, _> = changes.removed().map(|key| (key, ())).collect();
    if nulls.is_empty() {
        return Ok(());
    }
    let patch = Patch::Merge(json!({"data": nulls}));
    match config_maps(client).patch(Settings::CONFIG_MAP, &PatchParams::default(), &patch).await {
        Err(error) if !is_absent(&error) => Err(failed("remove settings", &error)),
        _ => Ok(()),
    }
}

/// Its replicas, as an upgrade must not take away an administrator's standby, and its image.
async fn stored_operator(client: &Client) -> Result<(i32, Option<String>), Failure> {
    let stored = Api::<Deployment>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let stored = stored.get_opt(OPERATOR).await;
    let stored = stored.map_err(|error| failed("read the operator's Deployment", &error))?;
    let spec = stored.and_then(|deployment| deployment.spec).unwrap_or_default();
    let image = spec.template.spec.and_then(|pod| pod.containers.into_iter().next()?.image);
    Ok((spec.replicas.unwrap_or_default(), image))
}

async fn check_pull_secret(client: &Client, namespace: &str, name: &str) -> Result<(), Failure> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    match secrets.get_metadata_opt(name).await {
        Ok(Some(_)) => Ok(()),
        Ok(None) => Err(Failure::unable(format!(
            "the pull secret {name} does not exist in {namespace}\n  hint: create it there, and in each namespace that will hold functions:\n    kubectl create namespace {namespace}\n    kubectl create secret docker-registry {name} -n {namespace} --docker-server=HOST --docker-username=USER --docker-password=PASSWORD"
        ))),
        Err(error) => Err(failed(format!("look for the pull secret {name}"), &error)),
    }
}

async fn apply(client: &Client, manifest: &Manifest) -> Result<(), Failure> {
    let (api, name) = (manifest.api(client), manifest.name());
    if manifest.yields_to_existing() {
        let stored = api.get_metadata_opt(name).await;
        let stored = stored.map_err(|error| failed(format!("read {manifest}"), &error))?;
        if stored.is_some_and(|stored| !manifests::is_ours(&stored.metadata)) {
            output::progress(format!("keeping the existing {manifest}"));
            return Ok(());
        }
    }
    let forced = PatchParams::apply("candor-install").force();
    let applied = api.patch(name, &forced, &Patch::Apply(manifest.value())).await;
    applied.map(drop).map_err(|error| failed(format!("apply {manifest}"), &error))
}

fn is_absent(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}
