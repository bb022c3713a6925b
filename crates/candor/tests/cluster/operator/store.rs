//! The store of installed dependencies.

use std::sync::{PoisonError, RwLock};

use candor_api::store::{AUDIENCE, DIGEST_HEADER};
use serde_json::{Value, json};

use super::{await_answer, fetch, function, http};
use crate::harness::packages::Server;
use crate::harness::{Namespace, binary, eventually, install_arguments, run, setting};

const SYSTEM: &str = "-ncandor-system";
const FETCHED: &str = "fetched requirements.txt from the cluster's store";
const STORED: &str = "put requirements.txt in the cluster's store";

/// Written to while the store is emptied. Tests elsewhere do as well without it.
pub(super) static CONTENTS: RwLock<()> = RwLock::new(());

/// An index for one test, which stops it by dropping it, and the variables that name it.
pub(super) fn own_index() -> (Server, Value) {
    let index = Server::start_on(&setting("HOST"));
    index.publish_wheel("greeting", "1.0.0", "");
    let env = [
        ("PIP_INDEX_URL", index.url.as_str()),
        ("PIP_TRUSTED_HOST", &setting("HOST")),
        ("PIP_RETRIES", "0"),
    ];
    let env = json!(env.map(|(name, value)| json!({"name": name, "value": value})));
    (index, env)
}

/// Its pods keep to different nodes.
fn greeter(env: &Value, replicas: u32) -> Value {
    let mut greeter = function("greeter", "import greeting; return greeting.VALUE");
    let apart = json!({"labelSelector": {"matchLabels": {"function": "greeter"}}, "topologyKey": "kubernetes.io/hostname"});
    let pod = json!({
        "containers": [{"env": env}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
    });
    greeter["spec"]["deps"] = json!("greeting");
    greeter["spec"]["deployment"] =
        json!({"spec": {"replicas": replicas, "template": {"spec": pod}}});
    greeter
}

impl Namespace {
    /// Waits until the namespace's pods are this many, and all ready.
    #[track_caller]
    pub(super) fn ready_pods(&self, count: usize) -> Vec<Value> {
        let is_ready = |pod: &Value| {
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
        };
        let pods = |list: &Value| list["items"].as_array().unwrap().clone();
        pods(&self.wait_for("pods", &format!("to be {count} ready ones"), |list| {
            pods(list).len() == count && pods(list).iter().all(is_ready)
        }))
    }

    /// Asserts that one of the pods installed, and that all the others fetched.
    #[track_caller]
    fn assert_installed_once(&self, pods: &[Value], container: &str) {
        let log = |pod: &Value| {
            self.kubectl(["logs", pod["metadata"]["name"].as_str().unwrap(), "-c", container]).ok()
        };
        let logs: Vec<_> = pods.iter().map(log).collect();
        let count = |words: &str| logs.iter().filter(|log| log.contains(words)).count();
        let counts = ["installed requirements.txt", STORED, FETCHED].map(count);
        assert_eq!(counts, [1, 1, pods.len() - 1], "{logs:#?}");
    }

    pub(super) fn store_url(&self) -> String {
        let service = self.get(&format!("service/candor-store {SYSTEM}")).unwrap();
        let url = format!("http://{}:8080", service["spec"]["clusterIP"].as_str().unwrap());
        await_answer(&format!("{url}/metrics"), &[], 200, "candor_store_used_bytes");
        url
    }

    /// An `authorization` header for a service account.
    fn bearer(&self, account: &str, audience: Option<&str>) -> String {
        self.wait_for(&format!("serviceaccount/{account}"), "to exist", |_| true);
        let audience = audience.map(|audience| format!("--audience={audience}"));
        let create = ["create", "token", account].into_iter().chain(audience.as_deref());
        format!("Bearer {}", self.kubectl(create).ok())
    }
}

#[test]
fn a_function_scales_to_both_nodes_without_its_index_and_another_namespace_cannot() {
    let ns = Namespace::new();
    let _contents = CONTENTS.read().unwrap_or_else(PoisonError::into_inner);
    ns.store_url();
    let (index, env) = own_index();
    ns.put(&[greeter(&env, 1)]);
    ns.ready_pods(1);
    drop(index);

    let other = ns.another();
    other.put(&[greeter(&env, 1)]);
    ns.put(&[greeter(&env, 2)]);
    let pods = ns.ready_pods(2);
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);
    ns.assert_installed_once(&pods, "install");
    for pod in pods {
        let url = format!("http://{}:8080/", pod["status"]["podIP"].as_str().unwrap());
        await_answer(&url, &[], 200, "greeting");
    }
    let message = other.wait_for_lasting_cause("function/greeter", "InitFailed");
    assert!(message.contains("requirements.txt"), "{message}");
}

#[test]
fn a_lost_copy_is_installed_again_by_one_of_the_pods_that_start_together() {
    let ns = Namespace::new();
    let _contents = CONTENTS.write().unwrap_or_else(PoisonError::into_inner);
    ns.store_url();
    let (_index, env) = own_index();
    ns.put(&[greeter(&env, 2)]);
    ns.assert_installed_once(&ns.ready_pods(2), "install");

    ns.kubectl(["delete", "pods", SYSTEM, "-lapp.kubernetes.io/name=candor-store"]).ok();
    ns.kubectl(["delete", "function/greeter", "--cascade=foreground"]).ok();
    ns.wait_until_gone("pods");
    ns.store_url();
    ns.put(&[greeter(&env, 2)]);
    ns.assert_installed_once(&ns.ready_pods(2), "install");
}

#[test]
fn a_model_scales_without_its_index() {
    let ns = Namespace::new();
    let _contents = CONTENTS.read().unwrap_or_else(PoisonError::into_inner);
    ns.store_url();
    let (index, env) = own_index();
    let code = "import greeting\nclass Model:\n    def predict(self, X, names=None): return X\n";
    ns.write("model/Model.py", code);
    ns.write("model/requirements.txt", "greeting");
    let parameters = json!([{"name": "numpy", "value": "false", "type": "BOOL"}]);
    let unit = json!({"name": "m", "implementation": "PYTHON_SERVER", "modelUri": "./model", "parameters": parameters});
    let pod =
        json!({"containers": [{"name": "m", "env": env}], "terminationGracePeriodSeconds": 1});
    let deploy = |replicas: u32| {
        let predictor = json!({"name": "main", "replicas": replicas, "graph": unit, "componentSpecs": [{"spec": pod}]});
        let model = json!({
            "apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment",
            "metadata": {"name": "scores"}, "spec": {"predictors": [predictor]},
        });
        ns.write("scores.json", model.to_string());
        ns.candor(["deploy", "scores.json"]).ok();
    };
    deploy(1);
    drop(index);
    deploy(2);
    ns.assert_installed_once(&ns.ready_pods(2), "m-install");
}

#[test]
fn an_entry_is_one_service_accounts_alone() {
    let ns = Namespace::new();
    let _contents = CONTENTS.read().unwrap_or_else(PoisonError::into_inner);
    let other = ns.another();
    ns.kubectl(["create", "serviceaccount", "second"]).ok();
    let url = format!("{}/v1/entries/{:032}", ns.store_url(), 7);
    let get = |bearer: &str| fetch(&http(), &url, &[("authorization", bearer)]).unwrap();
    let put = |bearer: &str, content: &str| {
        let digest = candor_api::checksum(content.as_bytes()).replace("sha256:", "");
        let request =
            http().put(&url).header("authorization", bearer).header(DIGEST_HEADER, digest);
        request.send(content).unwrap().status().as_u16()
    };

    let owner = ns.bearer("default", Some(AUDIENCE));
    assert_eq!(put(&other.bearer("default", Some(AUDIENCE)), "planted"), 201);
    assert_eq!(get(&owner).0, 404);
    assert_eq!((put(&owner, "own"), put(&owner, "again")), (201, 409));
    assert_eq!(get(&owner), (200, "own".into()));
    assert_eq!(get(&other.bearer("default", Some(AUDIENCE))), (200, "planted".into()));
    assert_eq!(get(&ns.bearer("second", Some(AUDIENCE))).0, 404);
    for audience in [None, Some("another.example")] {
        assert_eq!(get(&ns.bearer("default", audience)).0, 401, "{audience:?}");
    }

    ns.kubectl(["delete", "serviceaccount", "default"]).ok();
    let successor = ns.bearer("default", Some(AUDIENCE));
    eventually("the account's successor to be let in, and to find nothing", || {
        Some(get(&successor))
            .filter(|(status, _)| *status != 404)
            .map_or(Ok(()), |it| Err(format!("{it:?}")))
    });
}

#[test]
fn entries_outlive_upgrades_and_on_a_volume_their_pod() {
    let ns = Namespace::exclusive();
    // Another repository makes another image of it.
    let install = |repository: &str, more: &[&str]| {
        let mut arguments = install_arguments();
        arguments[2] += repository;
        let more = more.iter().map(ToString::to_string);
        run(ns.command(binary()).args(arguments.into_iter().chain(more)))
    };
    let bearer = ns.bearer("default", Some(AUDIENCE));
    let url = format!("{}/v1/entries/{:032}", ns.store_url(), 7);
    let put = || {
        let digest = candor_api::checksum(b"kept").replace("sha256:", "");
        let request = http().put(&url).header("authorization", &bearer);
        request.header(DIGEST_HEADER, digest).send("kept").unwrap().status().as_u16()
    };
    let assert_kept = || await_answer(&url, &[("authorization", &bearer)], 200, "kept");
    let store = || ns.get(&format!("deployment/candor-store {SYSTEM}")).unwrap();
    let claim = || ns.get(&format!("pvc/candor-store {SYSTEM}"));

    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let _cleanup = Cleanup(&ns);
    ns.put(&[json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
        "metadata": {"name": ns.name, "annotations": default},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    })]);
    assert_eq!(put(), 201);
    let unbound = install("/next", &["--timeout=45s"]);
    assert!(unbound.stderr.contains("stays on an emptyDir"), "{}", unbound.stderr);
    unbound.ok();
    assert_eq!(claim(), None);
    assert_kept();

    // The kubelet gives a hostPath to no fsGroup.
    let folder = json!({"path": format!("/run/{}", ns.name), "type": "DirectoryOrCreate"});
    let open = json!({"name": "open", "image": "busybox", "command": ["chmod", "777", "/v"], "volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    ns.put(&[json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "open"},
        "spec": {"restartPolicy": "Never", "containers": [open], "volumes": [{"name": "v", "hostPath": folder}]},
    })]);
    let opened = ns.wait_for("pod/open", "to succeed", |pod| pod["status"]["phase"] == "Succeeded");
    let node = &opened["spec"]["nodeName"];
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    ns.put(&[json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": ns.name},
        "spec": {
            "storageClassName": ns.name, "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "hostPath": folder, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        },
    })]);
    install("/next", &[]).ok();
    assert_eq!(claim().unwrap()["status"]["phase"], "Bound");
    ns.store_url();
    assert_eq!(put(), 201);
    let image = |store: Value| store["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    let before = image(store());
    install("", &[]).ok();
    assert_ne!(image(store()), before);
    assert_kept();
}

/// Takes the store off its volume, since a default StorageClass would change other tests.
struct Cleanup<'a>(&'a Namespace);

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        let Self(ns) = self;
        ns.kubectl(["delete", "storageclass", &ns.name]);
        ns.kubectl(["delete", "deployment,pvc", "candor-store", SYSTEM]);
        ns.kubectl(["delete", "pv", &ns.name]);
        run(ns.command(binary()).args(install_arguments()));
    }
}
