//! Keeps the store's entries through an install, and moves them onto a claim where one can be had.

use std::time::Duration;

use candor_api::store::{NAME, Volume};
use candor_api::{Quantity, SYSTEM_NAMESPACE};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::manifests::store::{self, Store};
use super::manifests::{Operator, Stays};
use super::uninstall::Removal;
use super::{apply, wait};
use crate::cluster::failed;
use crate::failure::Failure;
use crate::output;

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

/// The store as it runs now, if it works and the settings still ask for it. Applying that leaves its
/// pod alone, which on an emptyDir is the only way to keep the entries.
pub(super) async fn running(client: &Client, operator: &Operator) -> Result<Store, Failure> {
    let api = Api::<Deployment>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let stored =
        api.get_opt(NAME).await.map_err(|it| failed("read the store's Deployment", &it))?;
    let stored = json!(stored);
    if stored["status"]["availableReplicas"].as_u64().unwrap_or(0) == 0 {
        return Ok(Store::default());
    }
    let pod = &stored["spec"]["template"]["spec"];
    let mut running = Store::default();
    if pod["volumes"][0]["persistentVolumeClaim"].is_object() {
        if operator.parsed_settings().store_volume() == Volume::EmptyDir {
            return Ok(running);
        }
        running.claim_bytes = claim(client).await?.as_ref().and_then(bound_bytes);
    }
    let container = &pod["containers"][0];
    if container["command"] == json!(running.command(operator)) {
        running.image = container["image"].as_str().map(str::to_owned);
    }
    Ok(running)
}

/// Upgrades a store that is on its claim, or tries to put it on one. Called once the new image is
/// known to run.
pub(super) async fn settle(
    client: &Client,
    operator: &Operator,
    timeout: Duration,
) -> Result<(), Failure> {
    let claim_bytes = match (operator.store.claim_bytes, class(client, operator).await?) {
        (Some(bytes), _) => bytes,
        (None, None) => return Ok(()),
        (None, Some(class)) => match try_claim(client, operator, &class, timeout).await? {
            Some(bytes) => bytes,
            None => return Ok(()),
        },
    };
    if claim_bytes < store::wanted_bytes(operator) {
        output::warning(format!(
            "the store's claim is too small for store.capacity, so it keeps less\n  hint: enlarge persistentvolumeclaim/{NAME} in {SYSTEM_NAMESPACE}, and run this again"
        ));
    }
    let store = Store { claim_bytes: Some(claim_bytes), image: None };
    apply(client, &store.deployment(NAME, operator)).await?;
    wait::until_available(client, NAME, "the store on its volume", timeout).await
}

async fn class(client: &Client, operator: &Operator) -> Result<Option<String>, Failure> {
    match operator.parsed_settings().store_volume() {
        Volume::EmptyDir => Ok(None),
        Volume::Class(name) => Ok(Some(name.to_owned())),
        Volume::DefaultClass => {
            let all = ListParams::default();
            let classes = Api::<StorageClass>::all(client.clone()).list_metadata(&all).await;
            let classes = classes.map_err(|error| failed("list the StorageClasses", &error))?;
            let defaults = classes.iter().filter(|class| {
                class.annotations().get(DEFAULT_CLASS).is_some_and(|it| it == "true")
            });
            // Of several, Kubernetes takes the newest too.
            Ok(defaults.max_by_key(|it| it.creation_timestamp()).map(ResourceExt::name_any))
        }
    }
}

/// Starts a second store on the claim, so that the first serves on if the claim does not work.
/// Returns the claim's size if it does.
async fn try_claim(
    client: &Client,
    operator: &Operator,
    class: &str,
    timeout: Duration,
) -> Result<Option<u64>, Failure> {
    let wanted = store::claim(class, operator);
    let trial = Store { claim_bytes: Some(store::wanted_bytes(operator)), image: None };
    let trial = trial.deployment(store::TRIAL, operator);
    let is_new = claim(client).await?.is_none();
    let tried = async {
        if is_new {
            apply(client, &wanted).await?;
        }
        apply(client, &trial).await?;
        wait::until_available(client, store::TRIAL, "a volume for the store", timeout / 3).await
    };
    let outcome = tried.await;
    let bytes = claim(client).await?.as_ref().and_then(bound_bytes);
    // A claim without a volume would keep a later install from trying another class.
    let unwanted: Vec<_> = bytes.is_none().then_some(wanted).into_iter().chain([trial]).collect();
    Removal::new(client, Stays::UntilPurge, timeout).delete_all(&unwanted).await?;
    if let Err(failure) = &outcome {
        output::warning(format!(
            "the store stays on an emptyDir, as it cannot use a volume of the StorageClass {class}: {}\n  hint: repair the class and run this again, or choose with --set store.volume=CLASS or none",
            failure.message()
        ));
    }
    Ok(bytes.filter(|_| outcome.is_ok()))
}

async fn claim(client: &Client) -> Result<Option<PersistentVolumeClaim>, Failure> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    claims.get_opt(NAME).await.map_err(|error| failed("read the store's claim", &error))
}

fn bound_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    let size = claim.status.as_ref()?.capacity.as_ref()?.get("storage")?;
    size.0.parse().ok().map(|size: Quantity| size.units())
}
