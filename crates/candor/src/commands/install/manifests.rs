//! Every object that makes up an installation.

mod activator;
pub(super) mod store;

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use candor_api::{Kind, Language, OPERATOR, Runtime, SYSTEM_NAMESPACE, Settings};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::failure::Failure;

pub(super) const USER: u32 = 65532;
pub(super) const NAME_LABEL: &str = "app.kubernetes.io/name";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// Where Kubeless's clients look for their configuration.
const CLIENT_NAMESPACE: &str = "kubeless";
const CLIENT_CONFIG: &str = "kubeless-config";

#[derive(Default)]
pub(super) struct Operator {
    pub(super) image: String,
    /// Unknown for an image that we did not build.
    pub(super) architecture: Option<&'static str>,
    pub(super) replicas: i32,
    pub(super) settings: BTreeMap<String, String>,
    /// The kinds that the cluster serves itself.
    pub(super) without: Vec<Kind>,
    pub(super) store: store::Store,
}

impl Operator {
    fn kinds(&self) -> Vec<Kind> {
        Kind::ALL.iter().copied().filter(|kind| !self.without.contains(kind)).collect()
    }

    pub(super) fn parsed_settings(&self) -> Settings {
        Settings::parse(self.settings.clone()).0
    }

    pub(super) fn pull_secret(&self) -> Option<String> {
        self.parsed_settings().pull_secret().map(str::to_owned)
    }

    /// Gives a pod what it needs to run the image.
    pub(super) fn suit(&self, pod: &mut Value) {
        if let Some(architecture) = self.architecture {
            pod["nodeSelector"]["kubernetes.io/arch"] = architecture.into();
        }
        if let Some(name) = self.pull_secret() {
            pod["imagePullSecrets"] = json!([{"name": name}]);
        }
    }
}

/// How long an object stays once Candor is uninstalled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stays {
    UntilUninstall,
    /// It is, or holds, what users wrote.
    UntilPurge,
    Forever,
}

pub(super) struct Manifest {
    value: Value,
    pub(super) stays: Stays,
}

impl Manifest {
    pub(super) fn new(api_version: &str, kind: &str, name: &str, mut value: Value) -> Self {
        value["apiVersion"] = api_version.into();
        value["kind"] = kind.into();
        value["metadata"]["name"] = name.into();
        Self::of(value)
    }

    fn of(value: Value) -> Self {
        Self { value, stays: Stays::UntilUninstall }.labelled(MANAGED_BY, "candor")
    }

    pub(super) fn labelled(mut self, key: &str, value: &str) -> Self {
        self.value["metadata"]["labels"][key] = value.into();
        self
    }

    pub(super) fn within(mut self, namespace: &str) -> Self {
        self.value["metadata"]["namespace"] = namespace.into();
        self
    }

    pub(super) fn staying(self, stays: Stays) -> Self {
        Self { stays, ..self }
    }

    fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub(super) fn value(&self) -> &Value {
        &self.value
    }

    pub(super) fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// Whether a Kubeless installation may have made the object, whose content must then survive.
    pub(super) fn yields_to_existing(&self) -> bool {
        [CLIENT_NAMESPACE, CLIENT_CONFIG].contains(&self.name())
    }

    pub(super) fn api(&self, client: &Client) -> Api<DynamicObject> {
        let api_version = self.text("/apiVersion");
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, self.text("/kind"));
        let resource = ApiResource::from_gvk(&kind);
        match self.text("/metadata/namespace") {
            "" => Api::all_with(client.clone(), &resource),
            namespace => Api::namespaced_with(client.clone(), namespace, &resource),
        }
    }
}

impl Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.text("/kind").to_lowercase(), self.name())?;
        match self.text("/metadata/namespace") {
            "" => Ok(()),
            namespace => write!(f, " in {namespace}"),
        }
    }
}

pub(super) fn is_ours(metadata: &ObjectMeta) -> bool {
    let label = metadata.labels.as_ref().and_then(|labels| labels.get(MANAGED_BY));
    label.is_some_and(|manager| manager == "candor")
}

pub(super) fn yaml(manifests: &[Manifest]) -> Result<String, Failure> {
    let documents = manifests.iter().map(|manifest| serde_saphyr::to_string(&manifest.value));
    let documents = documents.collect::<Result<Vec<_>, _>>();
    let unable = |error| Failure::unable(format!("cannot write the manifests as YAML: {error}"));
    Ok(documents.map_err(unable)?.join("---\n"))
}

/// In the order in which they are applied. They are deleted in reverse.
pub(super) fn all(operator: &Operator) -> Vec<Manifest> {
    let namespace = Manifest::new("v1", "Namespace", SYSTEM_NAMESPACE, json!({}))
        .labelled("pod-security.kubernetes.io/enforce", "restricted");
    let settings = json!({"data": operator.settings});
    let settings = Manifest::new("v1", "ConfigMap", Settings::CONFIG_MAP, settings);
    let mut all = vec![
        namespace.staying(Stays::UntilPurge),
        settings.within(SYSTEM_NAMESPACE).staying(Stays::UntilPurge),
    ];
    let kinds = operator.kinds();
    all.extend(kinds.iter().copied().map(crd));
    all.extend(user_roles(&kinds));
    all.extend(client_config());
    all.extend(operator_rights(&kinds));
    all.extend(store::all(operator));
    all.extend(activator::all(operator));
    all.push(deployment(operator));
    all
}

pub(super) fn crd(kind: Kind) -> Manifest {
    Manifest::of(kind.crd()).staying(Stays::UntilPurge)
}

pub(super) fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// One rule for each group of served kinds. `suffix` names a subresource.
fn served_rules(kinds: &[Kind], suffix: &str, verbs: &[&str]) -> Vec<Value> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for names in kinds.iter().map(|kind| kind.names()) {
        groups.entry(names.group).or_default().push(format!("{}{suffix}", names.plural));
    }
    let rule = |(group, names)| json!({"apiGroups": [group], "resources": names, "verbs": verbs});
    groups.into_iter().map(rule).collect()
}

pub(super) fn role(kind: &str, name: &str, rules: &[Value]) -> Manifest {
    Manifest::new(RBAC, kind, name, json!({"rules": rules}))
}

pub(super) fn binding(role_kind: &str, name: &str, subject: &Value) -> Manifest {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": name});
    let body = json!({"roleRef": role, "subjects": [subject]});
    Manifest::new(RBAC, &format!("{role_kind}Binding"), name, body)
}

fn user_roles(kinds: &[Kind]) -> [Manifest; 2] {
    let into = |role| format!("rbac.authorization.k8s.io/aggregate-to-{role}");
    let write = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];
    let mut scalable = vec![Kind::SeldonDeployment, Kind::DeploymentConfig];
    scalable.retain(|kind| kinds.contains(kind));
    let mut edit = served_rules(kinds, "", &write);
    edit.extend(served_rules(&scalable, "/scale", &["get", "update", "patch"]));
    [
        role("ClusterRole", "candor-view", &served_rules(kinds, "", &["get", "list", "watch"]))
            .labelled(&into("view"), "true"),
        role("ClusterRole", "candor-edit", &edit)
            .labelled(&into("edit"), "true")
            .labelled(&into("admin"), "true"),
    ]
}

fn operator_rights(kinds: &[Kind]) -> [Manifest; 5] {
    let manage = ["get", "list", "watch", "create", "patch", "delete"];
    let rollouts = vec![
        rule("", &["replicationcontrollers"], &manage),
        // For triggers, and for hooks, which run a pod or set a tag.
        rule("", &["pods"], &["get", "create", "delete"]),
        rule("image.openshift.io", &["imagestreams"], &["get", "list", "watch", "create", "patch"]),
    ];
    // For the pull secrets with which a stream's registries are asked.
    let mut streams = rule("", &["serviceaccounts"], &["get"]);
    streams["resourceNames"] = json!(["default"]);
    let among =
        |some: &[Kind]| Vec::from_iter(some.iter().copied().filter(|it| kinds.contains(it)));
    let scaled = among(&[Kind::SeldonDeployment, Kind::DeploymentConfig]);
    let read_by_name = among(&[Kind::Function, Kind::DeploymentConfig, Kind::ImageStream]);
    let kubeless =
        Vec::from_iter(kinds.iter().copied().filter(|it| it.names().group == "kubeless.io"));
    let parents = Vec::from_iter(kinds.iter().copied().filter(|kind| *kind != Kind::ImageStream));
    let rules = [
        if kinds.contains(&Kind::DeploymentConfig) { rollouts } else { Vec::new() },
        if kinds.contains(&Kind::ImageStream) { vec![streams] } else { Vec::new() },
        served_rules(kinds, "", &["list", "watch"]),
        // To drop Kubeless's finalizers, and the owner that a trigger once had.
        served_rules(&kubeless, "", &["patch"]),
        // To fill in `replicas` where a manifest leaves it out, and to drop an outdated scale.
        served_rules(&scaled, "", &["patch"]),
        served_rules(&read_by_name, "", &["get"]),
        served_rules(kinds, "/status", &["patch"]),
        // Some clusters, such as OpenShift, ask this of whoever sets a blocking owner reference.
        served_rules(&parents, "/finalizers", &["update"]),
        // They go with their function.
        served_rules(&[Kind::HttpTrigger, Kind::CronJobTrigger], "", &["delete"]),
        // To be sure that a model is gone, before its files are deleted.
        served_rules(&[Kind::SeldonDeployment], "", &["get"]),
        vec![
            rule("", &["configmaps", "services"], &manage),
            rule("apps", &["controllerrevisions"], &manage),
            rule("apps", &["deployments"], &manage),
            rule("autoscaling", &["horizontalpodautoscalers"], &manage),
            rule("batch", &["cronjobs"], &manage),
            rule("networking.k8s.io", &["ingresses"], &manage),
            rule("policy", &["poddisruptionbudgets"], &manage),
            rule("traefik.io", &["middlewares"], &manage),
            rule("", &["pods", "limitranges", "resourcequotas"], &["list", "watch"]),
            // A quota may count only the pods of the default class.
            rule("scheduling.k8s.io", &["priorityclasses"], &["list", "watch"]),
            // For a pod that got other packages than the rest of its revision.
            rule("", &["pods"], &["delete"]),
            rule("apps", &["replicasets"], &["list"]),
            rule("batch", &["jobs"], &["list", "watch"]),
            rule("", &["events"], &["list", "watch", "create"]),
            rule("", &["secrets"], &["get"]),
            rule("networking.k8s.io", &["ingressclasses"], &["get", "list", "watch"]),
        ],
    ];
    // RBAC cannot limit `create` to a name.
    let create_lease = rule("coordination.k8s.io", &["leases"], &["create"]);
    let mut hold_lease = rule("coordination.k8s.io", &["leases"], &["get", "update"]);
    hold_lease["resourceNames"] = json!([OPERATOR]);
    let account =
        json!({"kind": "ServiceAccount", "name": OPERATOR, "namespace": SYSTEM_NAMESPACE});
    [
        Manifest::new("v1", "ServiceAccount", OPERATOR, json!({})).within(SYSTEM_NAMESPACE),
        role("ClusterRole", OPERATOR, &rules.concat()),
        binding("ClusterRole", OPERATOR, &account),
        role("Role", OPERATOR, &[create_lease, hold_lease]).within(SYSTEM_NAMESPACE),
        binding("Role", OPERATOR, &account).within(SYSTEM_NAMESPACE),
    ]
}

/// The Serverless Framework's plugin reads this before each deploy, as whoever is deploying.
fn client_config() -> [Manifest; 4] {
    let runtimes = json!([
        runtime(Language::Python, &["3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]),
        runtime(Language::Node, &["18", "20", "22", "24"]),
    ]);
    let config = json!({"data": {"runtime-images": runtimes.to_string()}});
    let mut read = rule("", &["configmaps"], &["get"]);
    read["resourceNames"] = json!([CLIENT_CONFIG]);
    let everyone = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "system:authenticated"});
    [
        Manifest::new("v1", "Namespace", CLIENT_NAMESPACE, json!({})).staying(Stays::Forever),
        Manifest::new("v1", "ConfigMap", CLIENT_CONFIG, config).within(CLIENT_NAMESPACE),
        role("Role", "candor-clients", &[read]).within(CLIENT_NAMESPACE),
        binding("Role", "candor-clients", &everyone).within(CLIENT_NAMESPACE),
    ]
}

/// Lists the stock images: the settings may name private ones, and everyone can read this.
fn runtime(language: Language, versions: &[&str]) -> Value {
    let versions = versions.iter().filter_map(|version| {
        let runtime: Runtime = format!("{}{version}", language.id()).parse().ok()?;
        let image =
            json!({"phase": "runtime", "image": Settings::default().runtime_image(&runtime)});
        Some(json!({"name": runtime.to_string(), "version": version, "images": [image]}))
    });
    json!({
        "ID": language.id(),
        "depName": language.dependency_file(),
        "fileNameSuffix": language.source_suffix(),
        "versions": versions.collect::<Vec<_>>(),
    })
}

fn deployment(operator: &Operator) -> Manifest {
    let labels = json!({NAME_LABEL: OPERATOR});
    let mut command = vec!["/candor", "operator", "--image", &operator.image];
    command.extend(operator.without.iter().flat_map(|kind| ["--without", kind.names().plural]));
    let container = json!({
        "name": "operator",
        "command": command,
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}, "periodSeconds": 2, "timeoutSeconds": 5},
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 20, "timeoutSeconds": 10},
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "1Gi"}},
    });
    let pod = pod(operator, OPERATOR, container);
    let scrape = json!({"prometheus.io/scrape": "true", "prometheus.io/port": "8080"});
    let spec = json!({
        "replicas": operator.replicas,
        "selector": {"matchLabels": labels},
        // The old operator stays until the new one is ready, so a failed upgrade stops nothing.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": labels, "annotations": scrape}, "spec": pod},
    });
    Manifest::new("apps/v1", "Deployment", OPERATOR, json!({"spec": spec})).within(SYSTEM_NAMESPACE)
}

/// A pod at the `restricted` level, whose one container runs Candor's image.
fn pod(operator: &Operator, account: &str, mut container: Value) -> Value {
    container["image"] = json!(operator.image);
    container["terminationMessagePolicy"] = json!("FallbackToLogsOnError");
    container["securityContext"] = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    });
    let mut pod = json!({
        "serviceAccountName": account,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        // The user is the image's, or the one that OpenShift assigns.
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    });
    operator.suit(&mut pod);
    pod
}
