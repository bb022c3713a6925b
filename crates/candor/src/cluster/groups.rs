//! Who serves one of OpenShift's API groups on a cluster.

use candor_api::Kind;
use kube::Client;

use super::failed;
use crate::failure::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Server {
    Nobody,
    Candor,
    /// OpenShift, or someone else's CRDs.
    Another,
}

/// Asks discovery, which every user may read, and which knows of more than CRDs.
pub(crate) async fn server_of(client: &Client, group: &str) -> Result<Server, Failure> {
    let resources = match client.list_api_group_resources(&format!("{group}/v1")).await {
        Ok(list) => list.resources,
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        Err(error) => return Err(failed(format!("find out who serves {group}"), &error)),
    };
    let mut categories = resources.iter().flat_map(|resource| resource.categories.iter().flatten());
    Ok(match categories.any(|category| category == Kind::CATEGORY) {
        true => Server::Candor,
        false if resources.is_empty() => Server::Nobody,
        false => Server::Another,
    })
}

/// Every kind, less those of OpenShift that Candor does not serve on this cluster.
pub(crate) async fn served_kinds(client: &Client) -> Result<Vec<Kind>, Failure> {
    let mut kinds = Vec::new();
    for &kind in Kind::ALL {
        if !kind.is_openshifts() || server_of(client, kind.names().group).await? == Server::Candor {
            kinds.push(kind);
        }
    }
    Ok(kinds)
}
