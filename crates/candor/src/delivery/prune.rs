//! Removes what the input made before and no longer has.

use std::collections::HashSet;

use candor_api::Kind;
use kube::api::{DeleteParams, DynamicObject, ListParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::plan::{PROJECT_LABEL, Plan};
use super::superseded;
use crate::cluster::{self, Target, failed};
use crate::failure::Failure;
use crate::output;

/// Closes routes: HTTPTriggers and Ingresses. Returns the kind, namespace and name of each.
pub(crate) async fn prune_callers(client: &Client, plan: &Plan) -> Result<Vec<Value>, Failure> {
    let ingresses = plan.superseded(client.default_namespace()).filter(|it| it.is_ingress());
    let closed = superseded::remove(client, ingresses).await?;
    Ok([closed, prune(client, plan, is_route).await?].concat())
}

/// Removes all else, which should happen only once its replacement works.
pub(crate) async fn prune_workloads(client: &Client, plan: &Plan) -> Result<Vec<Value>, Failure> {
    let others = plan.superseded(client.default_namespace()).filter(|it| !it.is_ingress());
    let removed = superseded::remove(client, others).await?;
    Ok([removed, prune(client, plan, |kind| !is_route(kind)).await?].concat())
}

fn is_route(kind: Kind) -> bool {
    kind == Kind::HttpTrigger
}

/// Looks only in the namespaces that the project writes to now: the same project in another one is
/// another stage of it.
async fn prune(
    client: &Client,
    plan: &Plan,
    is_due: fn(Kind) -> bool,
) -> Result<Vec<Value>, Failure> {
    let default = client.default_namespace();
    let wanted: HashSet<_> =
        plan.items().iter().map(|item| (item.kind, item.namespace(default), item.name())).collect();
    let mut removed = Vec::new();
    for (project, namespace) in plan.projects(default) {
        let labelled = ListParams::default().labels(&format!("{PROJECT_LABEL}={project}"));
        // Triggers go before their functions.
        for &kind in Kind::ALL.iter().rev().filter(|&&kind| !kind.is_openshifts() && is_due(kind)) {
            let api = Api::<DynamicObject>::namespaced_with(
                client.clone(),
                namespace,
                &cluster::resource(kind),
            );
            let listed = match api.list_metadata(&labelled).await {
                Err(kube::Error::Api(status)) if status.code == 404 => continue,
                listed => listed.map_err(|error| {
                    failed(
                        format!("list the {} of the project {project}", kind.names().plural),
                        &error,
                    )
                })?,
            };
            for object in listed {
                let target = Target::new(kind, &object.name_any());
                if wanted.contains(&(Some(kind), namespace, Some(&target.name))) {
                    continue;
                }
                let same = Preconditions { uid: object.uid(), resource_version: None };
                let deleted = api
                    .delete_opt(&target.name, &DeleteParams::background().preconditions(same))
                    .await;
                deleted.map_err(|error| failed(format!("remove {target}"), &error))?;
                output::progress(format!(
                    "{target} removed: the project {project} no longer has it"
                ));
                removed.push(
                    json!({"kind": kind.names().kind, "namespace": namespace, "name": target.name}),
                );
            }
        }
    }
    Ok(removed)
}
