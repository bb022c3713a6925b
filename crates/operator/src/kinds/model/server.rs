//! What runs a unit that has an `implementation`: our own worker pool, or the image that Seldon used.

use candor_api::model::{Node, Protocol, Provider, annotation};
use candor_api::{Code, Runtime, quoted};
use serde_json::{Value, json};

use super::pod::Needs;
use super::unit::{MODELS, Place, mount, prepend};
use crate::json::{fill, map_at, merged};
use crate::key::{items, text};
use crate::kinds::pods::{
    BINARY, RUN_FOLDER, literal_variable, runtime_variables, security_context,
};
use crate::kinds::resources::{Role, complete};
use crate::plan::Cause;

/// The user that Seldon ran its images as.
const SELDON_USER: u32 = 8888;
/// Where TensorFlow Serving listens when it stands behind Seldon's proxy.
const TENSORFLOW_PORTS: (u16, u16) = (2000, 2001);
const NATIVE_COMMAND: [&str; 3] = [BINARY, "pod", "model"];

impl Place<'_> {
    pub(super) fn add_server(
        &self,
        container: &mut Value,
        parameters: &mut Vec<Value>,
        needs: &mut Needs,
    ) -> Result<(), Cause> {
        let Provider::Server(server) = &self.node.provider else {
            self.add_download(container, false, needs);
            return Ok(());
        };
        if self.model.is_native(self.predictor, self.unit) {
            self.add_native(container, needs);
            return Ok(());
        }
        let protocol = self.graph.protocol;
        if text(container, "/image").is_empty() {
            container["image"] = json!(self.image_of(server, protocol)?);
            container["securityContext"] =
                self.as_seldon_user(map_at(container, "/securityContext"));
        }
        let mut add_parameter = |name: &str, value: String| {
            parameters.push(json!({"name": name, "value": value, "type": "STRING"}))
        };
        match (server.as_str(), protocol) {
            ("TENSORFLOW_SERVER", Protocol::Tensorflow) => {
                fill(
                    container,
                    json!({"args": self.tensorflow_arguments((self.container.grpc_port, self.container.http_port))}),
                );
            }
            ("TENSORFLOW_SERVER", _) => {
                let mut serving = json!({
                    "name": "tfserving",
                    "image": self.image_of(server, Protocol::Tensorflow)?,
                    "args": self.tensorflow_arguments(TENSORFLOW_PORTS),
                    "readinessProbe": {"tcpSocket": {"port": TENSORFLOW_PORTS.1}, "periodSeconds": 1},
                    "securityContext": self.as_seldon_user(json!({})),
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                });
                self.add_download(&mut serving, false, needs);
                needs.sidecars.push(serving);
                add_parameter("grpc_endpoint", format!("0.0.0.0:{}", TENSORFLOW_PORTS.0));
                add_parameter("rest_endpoint", format!("http://0.0.0.0:{}", TENSORFLOW_PORTS.1));
                add_parameter("model_name", self.node.name.clone());
                return Ok(());
            }
            ("TRITON_SERVER", _) => {
                let reads_store =
                    annotation::is_set(&self.model.spec.annotations, annotation::NO_INITIALIZER);
                self.add_v2_probe(container);
                fill(container, json!({"args": self.triton_arguments(reads_store)}));
                if reads_store {
                    fill(container, json!({"envFrom": self.credentials()}));
                    return Ok(());
                }
            }
            (_, Protocol::V2) => {
                self.add_v2_probe(container);
                prepend(container, "env", "name", self.mlserver_variables(server));
            }
            _ => add_parameter("model_uri", MODELS.to_owned()),
        }
        self.add_download(container, false, needs);
        Ok(())
    }

    fn add_native(&self, container: &mut Value, needs: &mut Needs) {
        let (world, protocol) = (self.world, json!(self.graph.protocol));
        // The model's code has no use for these addresses, which may hold credentials.
        let node =
            Node { children: Vec::new(), logger: None, model_uri: None, ..self.node.clone() };
        let own = [
            literal_variable("CANDOR_UNIT", &json!(node).to_string()),
            literal_variable("CANDOR_PROTOCOL", text(&protocol, "")),
        ];
        prepend(container, "env", "name", runtime_variables(world).into_iter().chain(own));
        mount(container, "/tmp", json!({"name": self.name_for("tmp"), "emptyDir": {}}), needs);
        container["resources"] =
            complete(map_at(container, "/resources"), Role::Model, self.pod, world);
        container["securityContext"] =
            security_context(map_at(container, "/securityContext"), self.pod);
        if text(container, "/image").is_empty() {
            container["image"] = json!(world.settings.runtime_image(&Runtime::default()));
        }
        // Its port stays open while a call hangs, so it has to be asked.
        if container["readinessProbe"].is_null() {
            let ready = json!({"path": "/ready", "port": self.container.http_port});
            container["readinessProbe"] = json!({"httpGet": ready, "periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 5});
        }
        fill(container, json!({"command": NATIVE_COMMAND}));
        self.add_download(container, true, needs);
    }

    /// Installs a native server's packages ahead of it, in a twin that alone can use the store.
    pub(super) fn add_install(&self, server: &Value, needs: &mut Needs) {
        let mounts = items(server, "/volumeMounts");
        if server["command"] != json!(NATIVE_COMMAND)
            || !mounts.iter().any(|mount| mount["mountPath"] == RUN_FOLDER)
        {
            return;
        }
        let command = [&NATIVE_COMMAND[..], &["--install-only"]].concat();
        let mut install = json!({"name": self.name_for("install"), "command": command});
        for shared in [
            "args",
            "env",
            "envFrom",
            "image",
            "imagePullPolicy",
            "resources",
            "securityContext",
            "terminationMessagePolicy",
            "volumeMounts",
            "workingDir",
        ] {
            install[shared] = server[shared].clone();
        }
        self.add_pinned(install, &server["image"], needs);
    }

    fn image_of(&self, server: &str, protocol: Protocol) -> Result<&str, Cause> {
        let protocol = json!(protocol);
        let protocol = text(&protocol, "");
        self.world.settings.model_image(server, protocol).ok_or_else(|| {
            Cause::lasting(
                Code::InvalidSpec,
                format_args!("the unit {} needs {} with the protocol {protocol}, for which no image is known", self.node.name, quoted(server)),
                format_args!("change spec.protocol, give the unit's container an image, or run candor install --set model-image.{server}.{protocol}=IMAGE"),
            )
        })
    }

    fn as_seldon_user(&self, written: Value) -> Value {
        let user = self.pod["securityContext"]["runAsUser"].is_null().then_some(SELDON_USER);
        security_context(merged(written, json!({"runAsUser": user})), self.pod)
    }

    /// These servers listen before their model has loaded.
    fn add_v2_probe(&self, container: &mut Value) {
        if container["readinessProbe"].is_null() {
            let ready = json!({"path": "/v2/health/ready", "port": self.container.http_port});
            container["readinessProbe"] =
                json!({"httpGet": ready, "periodSeconds": 5, "timeoutSeconds": 60});
        }
    }

    fn tensorflow_arguments(&self, (grpc, rest): (u16, u16)) -> [String; 4] {
        [
            format!("--port={grpc}"),
            format!("--rest_api_port={rest}"),
            format!("--model_name={}", self.node.name),
            format!("--model_base_path={MODELS}"),
        ]
    }

    fn triton_arguments(&self, reads_store: bool) -> Vec<String> {
        let repository = self.node.model_uri.as_deref().filter(|_| reads_store).unwrap_or(MODELS);
        let mut arguments = vec![
            "/opt/tritonserver/bin/tritonserver".to_owned(),
            format!("--grpc-port={}", self.container.grpc_port),
            format!("--http-port={}", self.container.http_port),
            format!("--model-repository={repository}"),
        ];
        if !reads_store {
            arguments.push("--strict-model-config=false".to_owned());
            return arguments;
        }
        for parameter in &self.unit.parameters {
            let flag = parameter.name.to_lowercase().replace('_', "-");
            if ["model-control-mode", "load-model", "strict-model-config"].contains(&flag.as_str())
            {
                arguments.push(format!("--{flag}={}", parameter.value));
            }
        }
        arguments
    }

    fn mlserver_variables(&self, server: &str) -> Vec<Value> {
        let tempo = json!({"k8s_options": {"defaultRuntime": "tempo.seldon.SeldonKubernetesRuntime", "namespace": self.graph.namespace}}).to_string();
        let (class, more): (_, &[_]) = match server {
            "SKLEARN_SERVER" => ("mlserver_sklearn.SKLearnModel", &[]),
            "XGBOOST_SERVER" => ("mlserver_xgboost.XGBoostModel", &[]),
            "MLFLOW_SERVER" => ("mlserver_mlflow.MLflowRuntime", &[]),
            "TEMPO_SERVER" => {
                ("tempo.mlserver.InferenceRuntime", &[("TEMPO_RUNTIME_OPTIONS", tempo.as_str())])
            }
            "HUGGINGFACE_SERVER" => (
                "mlserver_huggingface.HuggingFaceRuntime",
                &[("MLSERVER_PARALLEL_WORKERS", "0"), ("XDG_CACHE_HOME", "/opt/mlserver")],
            ),
            _ => return Vec::new(),
        };
        let common = [("MLSERVER_MODEL_IMPLEMENTATION", class), ("MLSERVER_MODEL_VERSION", "v1")];
        common.iter().chain(more).map(|(name, value)| literal_variable(name, value)).collect()
    }
}
