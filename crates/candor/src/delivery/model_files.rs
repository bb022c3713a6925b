//! Looks after the ConfigMaps in which models' files are shipped.

use candor_api::model::{ModelUri, child_name};
use candor_api::{Kind, Served};
use candor_manifest::MODEL_LABEL;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::{Applied, Plan, Stored};
use crate::cluster::{failed, resource};
use crate::failure::Failure;
use crate::output;

/// Earlier releases gave the files an owner under this name, so a write under it takes that off.
const OWNER_MANAGER: &str = "candor-cli-owner";

/// The models among what was applied.
pub(super) fn models(applied: &[Applied]) -> Vec<DynamicObject> {
    let models = applied.iter().filter(|it| it.kind == Some(Kind::SeldonDeployment));
    models.map(|it| it.object.clone()).collect()
}

/// Sends a model's files again once it exists. The operator deletes those of a model that was
/// deleted a moment ago, and may have done so after their first write.
pub(super) async fn send_again(
    client: &Client,
    plan: &Plan,
    model: &DynamicObject,
) -> Result<(), Failure> {
    let namespace = model.namespace().unwrap_or_default();
    let (maps, used) = (Api::<ConfigMap>::namespaced(client.clone(), &namespace), used_by(model));
    for item in plan.items() {
        let is_its_own = item.kind_name() == "ConfigMap"
            && item.value["metadata"]["labels"][MODEL_LABEL] == child_name(&model.name_any())
            && item.namespace(client.default_namespace()) == namespace;
        let Some(name) = item.name().filter(|name| is_its_own && used.iter().any(|it| it == name))
        else {
            continue;
        };
        let params = PatchParams::apply(OWNER_MANAGER).force();
        let written = maps.patch(name, &params, &Patch::Apply(&item.value)).await;
        written.map_err(|error| failed(format!("apply {item}"), &error))?;
    }
    Ok(())
}

/// Removes the files that no kept revision of a ready model names. It serves regardless, so this only warns.
pub(super) async fn prune(client: &Client, model: &DynamicObject) {
    if let Err(failure) = remove_unused(client, model).await {
        output::warning(failure.message());
    }
}

async fn remove_unused(client: &Client, model: &DynamicObject) -> Result<(), Failure> {
    let (name, namespace) = (model.name_any(), model.namespace().unwrap_or_default());
    let maps = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
    let labelled = ListParams::default().labels(&format!("{MODEL_LABEL}={}", child_name(&name)));
    let refused =
        |error| failed(format!("remove the earlier files of seldondeployment/{name}"), &error);
    let listed = maps.list_metadata(&labelled).await.map_err(refused)?;
    let mut used = used_by(model);
    if listed.iter().all(|map| used.contains(&map.name_any())) {
        return Ok(());
    }
    let kept = Stored::all(client, &namespace, Kind::SeldonDeployment, &name).await?;
    used.extend(kept.into_iter().flat_map(|revision| revision.record.config_maps));
    let kind = resource(Kind::SeldonDeployment);
    let models = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &kind);
    // Someone else has deployed since, and that rollout may still need any of them.
    if models.get(&name).await.map_err(refused)?.metadata.generation != model.metadata.generation {
        return Ok(());
    }
    for stale in listed.iter().map(ResourceExt::name_any).filter(|name| !used.contains(name)) {
        maps.delete_opt(&stale, &DeleteParams::default()).await.map_err(refused)?;
        output::progress(format!(
            "configmap/{stale} removed: no revision of seldondeployment/{name} uses it"
        ));
    }
    Ok(())
}

/// The names of the ConfigMaps that a model's units read.
fn used_by(model: &DynamicObject) -> Vec<String> {
    let Some(Served::SeldonDeployment(model)) = candor_api::decode(&json!(model)).object else {
        return Vec::new();
    };
    let units = model.spec.predictors.iter().flat_map(|predictor| predictor.graph.all());
    let name = |uri| match ModelUri::parse(uri) {
        ModelUri::ConfigMap(name) => Some(name.to_owned()),
        _ => None,
    };
    units.filter_map(|unit| name(unit.model_uri.as_deref()?)).collect()
}
