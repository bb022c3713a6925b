//! Finds running controllers that already serve our kinds. Two would undo each other's work.

use std::collections::BTreeSet;
use std::fmt::Debug;

use candor_api::{Kind, OPERATOR, SYSTEM_NAMESPACE};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule};
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::manifests::{self, Manifest};
use crate::cluster::{Server, failed, server_of};
use crate::failure::Failure;
use crate::output;

/// Refuses if a CRD is not ours yet and its controller is running, unless told to take over.
pub(super) async fn check(client: &Client, take_over: bool) -> Result<(), Failure> {
    let mut foreign = Vec::new();
    for crd in contested().map(manifests::crd) {
        if is_foreign(client, &crd).await? {
            foreign.push(crd.name().to_owned());
        }
    }
    if foreign.is_empty() {
        return Ok(());
    }
    let accounts = controller_accounts(&list(client).await?, &list(client).await?);
    let deployments: Vec<Deployment> = list(client).await?;
    let rivals = deployments.iter().filter(|deployment| is_rival(deployment, &accounts));
    let stop: Vec<_> = rivals
        .map(|rival| {
            let (name, namespace) = (rival.name_any(), rival.namespace().unwrap_or_default());
            format!("\n    kubectl scale deployment/{name} -n {namespace} --replicas=0")
        })
        .collect();
    if stop.is_empty() {
        return Ok(());
    }
    let (foreign, stop) = (foreign.join(", "), stop.concat());
    let problem = format!(
        "another controller that serves {foreign} is running, and the two would undo each other's work"
    );
    if take_over {
        output::warning(format!("{problem}\n  hint: stop it now:{stop}"));
        return Ok(());
    }
    Err(Failure::unable(format!(
        "{problem}\n  hint: pass --take-over, or stop it first; functions and models keep serving meanwhile:{stop}"
    )))
}

/// The kinds that can be taken over. OpenShift's never are.
fn contested() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| !kind.is_openshifts())
}

/// The kinds of OpenShift whose group the cluster serves without Candor.
pub(super) async fn native_kinds(client: &Client) -> Result<Vec<Kind>, Failure> {
    let mut native = Vec::new();
    for kind in Kind::ALL.iter().copied().filter(|kind| kind.is_openshifts()) {
        let group = kind.names().group;
        let is_native = match server_of(client, group).await? {
            Server::Candor => false,
            Server::Another => true,
            // Discovery does not show a CRD of another version, or one that was just made.
            Server::Nobody => is_foreign(client, &manifests::crd(kind)).await?,
        };
        if is_native {
            output::progress(format!(
                "leaving {kind} to the cluster, which already serves {group}"
            ));
            native.push(kind);
        }
    }
    Ok(native)
}

async fn is_foreign(client: &Client, crd: &Manifest) -> Result<bool, Failure> {
    let stored = crd.api(client).get_metadata_opt(crd.name()).await;
    let stored = stored.map_err(|error| failed(format!("read {crd}"), &error))?;
    Ok(stored.is_some_and(|stored| !manifests::is_ours(&stored.metadata)))
}

async fn list<K>(client: &Client) -> Result<Vec<K>, Failure>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let listed = Api::<K>::all(client.clone()).list(&ListParams::default()).await;
    let action = || format!("list {} to look for another controller", K::plural(&()));
    listed.map(|list| list.items).map_err(|error| failed(action(), &error))
}

/// A service account's namespace and name.
type Account = (String, String);

/// The accounts with a role made for controlling a served kind. Wildcards over all groups and
/// aggregated roles do not count: those are administrators, and tools such as Argo CD.
fn controller_accounts(
    roles: &[ClusterRole],
    bindings: &[ClusterRoleBinding],
) -> BTreeSet<Account> {
    let roles = roles.iter().filter(|role| role.aggregation_rule.is_none());
    let roles = roles.filter(|role| role.rules.iter().flatten().any(controls_served_kind));
    let roles: BTreeSet<_> = roles.map(ResourceExt::name_any).collect();
    let bindings = bindings.iter().filter(|binding| roles.contains(&binding.role_ref.name));
    let subjects = bindings.flat_map(|binding| binding.subjects.iter().flatten());
    subjects
        .filter_map(|subject| Some((subject.namespace.clone()?, subject.name.clone())))
        .collect()
}

fn controls_served_kind(rule: &PolicyRule) -> bool {
    let allows = |list: &[String], word| list.iter().any(|item| item == word || item == "*");
    let names_kind = contested().map(|kind| kind.names()).any(|names| {
        rule.api_groups.iter().flatten().any(|group| group == names.group)
            && allows(rule.resources.as_deref().unwrap_or_default(), names.plural)
    });
    let writes = allows(&rule.verbs, "update") || allows(&rule.verbs, "patch");
    names_kind && writes && allows(&rule.verbs, "watch")
}

fn is_rival(deployment: &Deployment, accounts: &BTreeSet<Account>) -> bool {
    let (name, namespace) = (deployment.name_any(), deployment.namespace().unwrap_or_default());
    let is_us = namespace == SYSTEM_NAMESPACE && name == OPERATOR;
    let is_running = deployment.status.as_ref().and_then(|it| it.ready_replicas) > Some(0);
    // By name too, since an install for one namespace has no ClusterRole.
    let names =
        ["kubeless-controller-manager", "nats-trigger-controller", "seldon-controller-manager"];
    let is_known = names.contains(&&*name)
        || deployment.labels().get("kubeless").is_some_and(|label| label == "controller");
    let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let account = pod.and_then(|pod| pod.service_account_name.as_deref()).unwrap_or("default");
    !is_us && is_running && (is_known || accounts.contains(&(namespace, account.into())))
}
