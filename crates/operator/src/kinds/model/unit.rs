//! A unit's container: the ports, variables and probe that Seldon gives it, and its model's download.

use candor_api::SeldonDeployment;
use candor_api::model::{ContainerLayout, Graph, Node, Predictor, Unit};
use serde_json::{Value, json};

use super::pod::Needs;
use crate::json::{fill, merged, unique_by};
use crate::key::{items, text};
use crate::kinds::pods::{RUN_FOLDER, literal_variable, security_context};
use crate::kinds::resources::{Role, complete};
use crate::kinds::{shortened, store};
use crate::pins;
use crate::plan::{Cause, World};

pub(super) const MODELS: &str = "/mnt/models";

/// One unit, and all that surrounds it.
pub(super) struct Place<'a> {
    pub(super) model: &'a SeldonDeployment,
    pub(super) predictor: &'a Predictor,
    pub(super) graph: &'a Graph,
    pub(super) unit: &'a Unit,
    pub(super) node: &'a Node,
    pub(super) container: &'a ContainerLayout<'a>,
    /// As the user wrote it.
    pub(super) pod: &'a Value,
    pub(super) world: &'a World<'a>,
}

impl Place<'_> {
    pub(super) fn container(
        &self,
        mut container: Value,
        needs: &mut Needs,
    ) -> Result<Value, Cause> {
        let mut parameters = items(&json!(self.unit.parameters), "").to_vec();
        self.add_server(&mut container, &mut parameters, needs)?;

        let ContainerLayout { http_port, grpc_port, metrics_port, .. } = *self.container;
        let mut ports = items(&container, "/ports").to_vec();
        for (name, port) in [("http", http_port), ("grpc", grpc_port), ("metrics", metrics_port)] {
            // A port may be listed only once, so one that the user left nameless gets the name.
            match ports
                .iter_mut()
                .find(|known| known["name"] == name || known["containerPort"] == port)
            {
                Some(known) => fill(known, json!({"name": name})),
                None => ports.push(json!({"name": name, "containerPort": port})),
            }
        }
        container["ports"] =
            ports.into_iter().map(|port| merged(port, json!({"protocol": "TCP"}))).collect();
        let injected = self.variables(text(&container, "/image"), &parameters);
        prepend(&mut container, "env", "name", injected);

        let annotations = json!({"items": [{"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}}]});
        mount(
            &mut container,
            "/etc/podinfo",
            json!({"name": "seldon-podinfo", "downwardAPI": annotations}),
            needs,
        );
        // There is no default liveness probe, which would kill a model that loads slowly.
        for (field, default) in [
            (
                "readinessProbe",
                json!({"tcpSocket": {"port": self.active_port()}, "periodSeconds": 1, "failureThreshold": 5}),
            ),
            ("terminationMessagePolicy", json!("FallbackToLogsOnError")),
        ] {
            if container[field].is_null() {
                container[field] = default;
            }
        }
        self.add_install(&container, needs);
        Ok(container)
    }

    fn active_port(&self) -> u16 {
        if self.graph.grpc_only { self.container.grpc_port } else { self.container.http_port }
    }

    fn variables(&self, image: &str, parameters: &[Value]) -> Vec<Value> {
        let ContainerLayout { http_port, grpc_port, metrics_port, .. } = self.container;
        let shared = [
            ("HTTP_SERVICE_PORT", "HTTP_PORT", http_port.to_string()),
            ("GRPC_SERVICE_PORT", "GRPC_PORT", grpc_port.to_string()),
            ("METRICS_SERVICE_PORT", "METRICS_PORT", metrics_port.to_string()),
            ("METRICS_ENDPOINT", "METRICS_ENDPOINT", "/prometheus".to_owned()),
            ("ID", "MODEL_NAME", self.node.name.clone()),
        ];
        let shared = shared.iter().flat_map(|(seldon, mlserver, value)| {
            [format!("PREDICTIVE_UNIT_{seldon}"), format!("MLSERVER_{mlserver}")]
                .map(|name| literal_variable(&name, value))
        });
        let own = [
            ("PREDICTIVE_UNIT_SERVICE_PORT", Some(self.active_port().to_string())),
            ("PREDICTIVE_UNIT_IMAGE", Some(image.to_owned())),
            (
                "PREDICTIVE_UNIT_PARAMETERS",
                (!parameters.is_empty()).then(|| json!(parameters).to_string()),
            ),
            ("PREDICTOR_ID", Some(self.predictor.name.clone())),
            ("PREDICTOR_LABELS", Some(self.predictor.labels_variable())),
            ("SELDON_DEPLOYMENT_ID", Some(self.model.name().to_owned())),
            ("SELDON_EXECUTOR_ENABLED", Some("true".to_owned())),
            ("MLSERVER_MODEL_URI", self.node.model_uri.as_ref().map(|_| MODELS.to_owned())),
        ];
        shared
            .chain(
                own.into_iter().filter_map(|(name, value)| Some(literal_variable(name, &value?))),
            )
            .collect()
    }

    /// The name of something of this unit's in the pod.
    pub(super) fn name_for(&self, purpose: &str) -> String {
        shortened(format!("{}-{purpose}", self.node.name), 63)
    }

    pub(super) fn credentials(&self) -> Value {
        json!(
            self.unit
                .env_secret_ref_name
                .as_ref()
                .map(|name| [json!({"secretRef": {"name": name}})])
        )
    }

    /// Gives `reader` the unit's model, downloaded by an init container. A native server also gets Candor.
    pub(super) fn add_download(&self, reader: &mut Value, is_native: bool, needs: &mut Needs) {
        let name = self.name_for(if is_native { "model-fetcher" } else { "model-initializer" });
        let Some(uri) = &self.node.model_uri else { return };
        if items(self.pod, "/initContainers").iter().any(|own| own["name"] == name) {
            return;
        }
        let mut init = json!({
            "name": name,
            "envFrom": self.credentials(),
            "resources": complete(json!({}), Role::Install, self.pod, self.world),
            "securityContext": security_context(json!({}), self.pod),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
        let folders = [("provision-location", MODELS)]
            .into_iter()
            .chain(is_native.then_some(("candor", RUN_FOLDER)));
        for (purpose, path) in folders {
            for container in [&mut init, &mut *reader] {
                mount(
                    container,
                    path,
                    json!({"name": self.name_for(purpose), "emptyDir": {}}),
                    needs,
                );
            }
        }
        let (source, mut seen_as) = (self.name_for("source"), uri.clone());
        if let Some(rest) = uri.strip_prefix("pvc://") {
            let (claim, path) = rest.split_once('/').unwrap_or((rest, ""));
            let volume = json!({"name": source, "persistentVolumeClaim": {"claimName": claim, "readOnly": true}});
            // Seldon shows the claim to the model too, as an initializer may only link to it.
            for container in [&mut init, &mut *reader] {
                mount(container, "/mnt/pvc", volume.clone(), needs);
            }
            seen_as = format!("/mnt/pvc/{path}");
        } else if let Some(config_map) = uri.strip_prefix("configmap://") {
            mount(
                &mut init,
                "/candor-source",
                json!({"name": source, "configMap": {"name": config_map}}),
                needs,
            );
        }
        let program = match &self.unit.storage_initializer_image {
            Some(image) if !is_native => {
                json!({"image": image, "args": [seen_as.replace('$', "$$"), MODELS]})
            }
            _ => {
                let command = ["/candor", "pod", "fetch"]
                    .into_iter()
                    .chain(is_native.then_some("--with-binary"));
                json!({"image": self.world.image, "command": command.collect::<Vec<_>>(), "args": ["--", uri.replace('$', "$$"), MODELS]})
            }
        };
        let init = merged(init, program);
        // Another's initializer reports nothing, and must not have the store's token.
        match init.get("command") {
            Some(_) => self.add_pinned(init, &Value::Null, needs),
            None => needs.init_containers.push(init),
        }
    }

    /// Adds an init container whose outcome every pod is to share, until the unit or its pod is
    /// edited. `image` is that of the interpreter, if it installs for one.
    pub(super) fn add_pinned(&self, mut init: Value, image: &Value, needs: &mut Needs) {
        let parameters = self.unit.parameters.iter().map(|it| [&it.name, &it.value]);
        let components = self.predictor.component_specs.iter();
        let annotations: Vec<_> =
            components.filter_map(|it| it.metadata.get("annotations")).collect();
        let inputs = json!([
            self.node.name,
            self.node.model_uri,
            parameters.collect::<Vec<_>>(),
            self.pod,
            [
                json!(annotations),
                json!(self.predictor.annotations),
                json!(self.model.spec.annotations)
            ],
            image,
        ]);
        pins::mark(&mut init, &inputs);
        needs.volumes.extend(store::connect(&mut init, self.world).into_iter().flatten());
        needs.init_containers.push(init);
    }
}

/// Adds items to a container's list, unless the user has written one with the same key.
pub(super) fn prepend(
    container: &mut Value,
    list: &str,
    key: &str,
    ours: impl IntoIterator<Item = Value>,
) {
    let written = items(&container[list], "").to_vec();
    container[list] = json!(unique_by(key, ours.into_iter().chain(written)));
}

pub(super) fn mount(container: &mut Value, path: &str, volume: Value, needs: &mut Needs) {
    prepend(
        container,
        "volumeMounts",
        "mountPath",
        [json!({"name": volume["name"], "mountPath": path})],
    );
    needs.volumes.push(volume);
}
