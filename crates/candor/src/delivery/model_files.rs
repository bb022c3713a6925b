//! Looks after the ConfigMaps in which models' files are shipped.

use candor_api::model::{ModelUri, child_name};
use candor_api::{Kind, Served, causes};
use candor_manifest::MODEL_LABEL;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::{Applied, Plan};
use crate::cluster::{failed, resource};
use crate::failure::Failure;
use crate::output;

/// Not the manager of the first write, whose next write would take the owner off again.
const OWNER_MANAGER: &str = "candor-cli-owner";

/// The models among what was applied.
pub(super) fn models(applied: &[Applied]) -> Vec<DynamicObject> {
    let models = applied.iter().filter(|it| it.kind == Some(Kind::SeldonDeployment));
    models.map(|it| it.object.clone()).collect()
}

/// Makes a model the owner of its files, so that they are deleted with it.
///
/// It sends them whole, since those of a model that was deleted a moment ago may just have gone.
pub(super) async fn adopt(
    client: &Client,
    plan: &Plan,
    model: &DynamicObject,
) -> Result<(), Failure> {
    let (namespace, names) =
        (model.namespace().unwrap_or_default(), Kind::SeldonDeployment.names());
    let (maps, used) = (Api::<ConfigMap>::namespaced(client.clone(), &namespace), used_by(model));
    for item in plan.items() {
        let is_its_own = item.kind_name() == "ConfigMap"
            && item.value["metadata"]["labels"][MODEL_LABEL] == child_name(&model.name_any())
            && item.namespace(client.default_namespace()) == namespace;
        let Some(name) = item.name().filter(|name| is_its_own && used.iter().any(|it| it == name))
        else {
            continue;
        };
        let mut map = item.value.clone();
        map["metadata"]["ownerReferences"] = json!([{
            "apiVersion": names.api_version(),
            "kind": names.kind,
            "name": model.name_any(),
            "uid": model.uid(),
        }]);
        let written =
            maps.patch(name, &PatchParams::apply(OWNER_MANAGER).force(), &Patch::Apply(map)).await;
        written.map_err(|error| failed(format!("tie {item} to its model"), &error))?;
    }
    Ok(())
}

/// Removes the files of a ready model's earlier revisions. It serves regardless, so this only warns.
pub(super) async fn prune(client: &Client, model: &DynamicObject) {
    if let Err(error) = remove_unused(client, model).await {
        let (name, cause) = (model.name_any(), causes(&error));
        output::warning(format!(
            "cannot remove the earlier files of seldondeployment/{name}: {cause}"
        ));
    }
}

async fn remove_unused(client: &Client, model: &DynamicObject) -> kube::Result<()> {
    let (name, namespace) = (model.name_any(), model.namespace().unwrap_or_default());
    let maps = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
    let labelled = ListParams::default().labels(&format!("{MODEL_LABEL}={}", child_name(&name)));
    let listed = maps.list_metadata(&labelled).await?;
    let kind = resource(Kind::SeldonDeployment);
    let now =
        Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &kind).get(&name).await?;
    // Someone else has deployed since, and that rollout may still need any of them.
    if now.metadata.generation != model.metadata.generation {
        return Ok(());
    }
    let used = used_by(model);
    for stale in listed.iter().map(ResourceExt::name_any).filter(|name| !used.contains(name)) {
        maps.delete_opt(&stale, &DeleteParams::default()).await?;
        output::progress(format!(
            "configmap/{stale} removed: seldondeployment/{name} no longer uses it"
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
