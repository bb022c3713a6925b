//! The CustomResourceDefinitions of the served kinds.

use serde_json::{Value, json};

use crate::Kind;

impl Kind {
    /// The category of every CRD of ours, by which discovery tells them from a cluster's own APIs.
    pub const CATEGORY: &str = "candor";

    /// The kind's CustomResourceDefinition.
    ///
    /// It leaves `spec` untyped: the operator validates, so that a mistake reaches the status,
    /// and nothing that a user stored is pruned.
    pub fn crd(self) -> Value {
        let names = self.names();
        let versions = std::iter::once(&names.version).chain(self.older_versions());
        let all = self.is_openshifts().then_some("all");
        let categories: Vec<_> = all.into_iter().chain([Self::CATEGORY]).collect();
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{}", names.plural, names.group)},
            "spec": {
                "group": names.group,
                "scope": "Namespaced",
                "names": {
                    "kind": names.kind,
                    "plural": names.plural,
                    "singular": names.kind.to_lowercase(),
                    "shortNames": names.short_names,
                    "categories": categories,
                },
                // A definition first made through v1beta1 has this set, which forbids defaults.
                "preserveUnknownFields": false,
                "versions": versions.map(|name| self.version(name)).collect::<Vec<_>>(),
            },
        })
    }

    fn version(self, name: &str) -> Value {
        let column = |name, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
        let ready = |field| format!(r#".status.conditions[?(@.type=="Ready")].{field}"#);
        let mut subresources = json!({"status": {}});
        let mut columns = vec![
            column("Ready", &ready("status")),
            column("Reason", &ready("reason")),
            json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
            json!({"name": "Message", "type": "string", "jsonPath": ready("message"), "priority": 1}),
        ];
        let count = |name, path: &str| json!({"name": name, "type": "integer", "jsonPath": path});
        let mut scale = json!({
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        });
        let mut schema = schema();
        match self {
            Self::SeldonDeployment => {
                columns.insert(0, column("State", ".status.state"));
                subresources["scale"] = scale;
            }
            Self::NatsTrigger => {
                columns.insert(0, column("Delivery", ".status.delivery.guarantee"));
            }
            Self::ImageStream => columns.insert(0, column("Tags", ".status.tagNames")),
            Self::DeploymentConfig => {
                let as_oc = [
                    count("Revision", ".status.latestVersion"),
                    count("Desired", ".spec.replicas"),
                    count("Current", ".status.updatedReplicas"),
                    column("Triggered By", ".status.triggeredBy"),
                ];
                columns.splice(..0, as_oc);
                subresources["scale"] = scale;
                // A default would replace the present count, so the operator fills the field in.
                let replicas = json!({"type": "integer", "format": "int32"});
                schema["properties"]["spec"]["type"] = "object".into();
                schema["properties"]["spec"]["properties"] = json!({"replicas": replicas});
            }
            Self::Function => {
                scale["specReplicasPath"] = ".spec.deployment.spec.replicas".into();
                subresources["scale"] = scale;
            }
            Self::HttpTrigger | Self::CronJobTrigger => {}
        }
        json!({
            "name": name,
            "served": true,
            "storage": name == self.names().version,
            "schema": {"openAPIV3Schema": schema},
            "subresources": subresources,
            "additionalPrinterColumns": columns,
        })
    }
}

fn schema() -> Value {
    json!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {
            "spec": {
                "description": "Validated by Candor, which reports mistakes in the status. `candor check` finds them beforehand.",
                "x-kubernetes-preserve-unknown-fields": true,
            },
            "status": {
                "type": "object",
                "x-kubernetes-preserve-unknown-fields": true,
                // Without it, Flux takes an object that the operator has not yet seen for healthy.
                "default": {"observedGeneration": -1},
                "properties": {"observedGeneration": {"type": "integer", "format": "int64"}},
            },
        },
    })
}
