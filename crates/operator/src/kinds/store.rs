//! Lets the init containers that install or download, and no others, use the cluster's store.

use candor_api::SYSTEM_NAMESPACE;
use candor_api::store::{AUDIENCE, IMAGE_VARIABLE, NAME, PORT, TOKEN_FILE_VARIABLE, URL_VARIABLE};
use serde_json::{Value, json};

use super::pods::literal_variable;
use crate::json::unique_by;
use crate::key::{items, text};
use crate::plan::World;

const TOKEN_FOLDER: &str = "/candor-store";
const FINISHED: &str = "candor-finished";
/// The least that Kubernetes grants.
const TOKEN_SECONDS: u32 = 600;

/// Returns the volumes that the pod then needs, or None if the store is turned off.
///
/// The kubelet runs init containers again when it remakes a pod's sandbox, and by then the pod's
/// own code has had its hands on the volumes that an installer runs things from. So the container
/// notes that it has finished, on a volume that no other mounts, and after that does nothing.
pub(super) fn connect(install: &mut Value, world: &World<'_>) -> Option<[Value; 2]> {
    world.settings.store_capacity()?;
    // Without `.svc`, which the DNS search path would first try as a namespace of that name.
    let url = format!("http://{NAME}.{SYSTEM_NAMESPACE}:{PORT}");
    let variables = [
        literal_variable(URL_VARIABLE, &url),
        literal_variable(TOKEN_FILE_VARIABLE, &format!("{TOKEN_FOLDER}/token")),
        literal_variable(IMAGE_VARIABLE, text(install, "/image")),
    ];
    install["env"] =
        json!(unique_by("name", items(install, "/env").iter().cloned().chain(variables)));

    let once = json!(format!("--once=/{FINISHED}/{}", text(install, "/name")));
    install["command"] = items(install, "/command").iter().cloned().chain([once]).collect();

    let own = [
        json!({"name": NAME, "mountPath": TOKEN_FOLDER, "readOnly": true}),
        json!({"name": FINISHED, "mountPath": format!("/{FINISHED}")}),
    ];
    let mounts = items(install, "/volumeMounts").iter().cloned().chain(own);
    install["volumeMounts"] = json!(unique_by("mountPath", mounts));

    let token = json!({"audience": AUDIENCE, "expirationSeconds": TOKEN_SECONDS, "path": "token"});
    Some([
        json!({"name": NAME, "projected": {"sources": [{"serviceAccountToken": token}]}}),
        json!({"name": FINISHED, "emptyDir": {}}),
    ])
}
