//! The workloads of the soak, and the changes that a user makes to them.

use serde_json::{Value, json};

use super::load::Load;
use crate::harness::{Namespace, eventually, index};
use crate::operator::ready;

const MODEL: &str = r#"
import os

class Model:
    def __init__(self, version):
        self.answer = f"version {version} from {os.environ['HOSTNAME']}"

    def predict(self, rows, names):
        return self.answer
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Function,
    Sleeper,
    Model,
    App,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    Edit,
    Scale,
    /// A broken edit, the loss of a good pod, and an undo.
    Mishap,
}

pub(super) struct Workload<'a> {
    ns: &'a Namespace,
    pub(super) kind: Kind,
    /// The last that worked.
    version: u32,
    is_broken: bool,
    replicas: u32,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Function, Self::Sleeper, Self::Model, Self::App];

    fn object(self) -> &'static str {
        match self {
            Self::Function => "function/steady",
            Self::Sleeper => "function/sleeper",
            Self::Model => "sdep/model",
            Self::App => "dc/app",
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.object().split_once('/').unwrap().1
    }

    pub(super) fn url(self, ns: &Namespace) -> String {
        let path = if self == Self::Model { "api/v1.0/predictions" } else { "" };
        ns.address_of(self.name()) + path
    }
}

impl<'a> Workload<'a> {
    pub(super) fn create(ns: &'a Namespace, kind: Kind) -> Self {
        index().put("/soak/good/Model.py", MODEL);
        index().put("/soak/broken/Model.py", "class Model(:");
        let workload = Self { ns, kind, version: 1, is_broken: false, replicas: 2 };
        workload.apply();
        workload
    }

    pub(super) fn make(&mut self, change: Change, load: &Load) {
        println!("{:>4.0?} {:?}: {change:?}", load.elapsed(), self.kind);
        match change {
            Change::Edit => {
                self.version += 1;
                self.apply();
            }
            Change::Scale if self.kind == Kind::Sleeper => load.paused(|| {
                self.ns
                    .wait_for(self.kind.object(), "to sleep", |it| it["status"]["asleep"] == true);
            }),
            Change::Scale => {
                for replicas in [3, 2] {
                    self.replicas = replicas;
                    self.apply();
                    self.wait_until_ready();
                }
            }
            Change::Mishap => {
                self.spoil();
                self.lose_a_pod(load);
                self.undo();
            }
        }
        self.wait_until_current(load);
    }

    /// Applies an edit that cannot work, and waits for the status to say so.
    pub(super) fn spoil(&mut self) {
        self.is_broken = true;
        self.apply();
        self.ns.wait_for(self.kind.object(), "to name a crash", |it| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && ready(it)["reason"]
                    .as_str()
                    .is_some_and(|it| it.ends_with("Crashed") || it.ends_with("Failed"))
        });
    }

    pub(super) fn undo(&mut self) {
        self.ns.candor(["rollout", "undo", self.kind.object()]).ok();
        self.is_broken = false;
    }

    fn lose_a_pod(&self, load: &Load) {
        let pod = load.answer().pod;
        load.excuse(&pod);
        let delete = ["delete", "pod", &pod, "--force", "--grace-period=0", "--ignore-not-found"];
        self.ns.kubectl(delete).ok();
    }

    pub(super) fn wait_until_ready(&self) {
        self.ns.wait_until_ready(self.kind.object());
    }

    pub(super) fn wait_until_current(&self, load: &Load) {
        self.wait_until_ready();
        eventually(&format!("{:?} to answer as version {}", self.kind, self.version), || {
            let answer = load.answer();
            (answer.version == self.version).then_some(()).ok_or(format!("{answer:?}"))
        });
    }

    fn apply(&self) {
        let manifest = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": self.kind.name()}, "spec": spec});
        let mut function = manifest("kubeless.io/v1beta1", "Function", self.function());
        let objects = match self.kind {
            Kind::Function => {
                function["spec"]["deployment"] = json!({"spec": {"replicas": self.replicas}});
                vec![function]
            }
            Kind::Sleeper => {
                function["metadata"]["annotations"] = json!({"candor.run/idle-timeout": "5s"});
                vec![function]
            }
            Kind::Model => {
                vec![manifest("machinelearning.seldon.io/v1", "SeldonDeployment", self.model())]
            }
            Kind::App => {
                let service = json!({"selector": {"app": "app"}, "ports": [{"port": 8080}]});
                let config = manifest("apps.openshift.io/v1", "DeploymentConfig", self.app());
                vec![config, manifest("v1", "Service", service)]
            }
        };
        self.ns.put(&objects);
    }

    fn function(&self) -> Value {
        let answer = format!("'version {} from ' + os.environ['HOSTNAME']", self.version);
        let mistake = if self.is_broken { "(" } else { "" };
        let code = format!("import os\ndef main(event, context):\n    return {mistake}{answer}\n");
        json!({"runtime": "python3.12", "handler": "app.main", "function": code})
    }

    /// Only the canary is ever edited.
    fn model(&self) -> Value {
        let predictor = |name: &str, traffic: u32, replicas: u32, version: u32, state: &str| {
            let parameters = json!([
                {"name": "version", "type": "INT", "value": version.to_string()},
                {"name": "numpy", "type": "BOOL", "value": "false"},
            ]);
            let uri = format!("{}/soak/{state}/Model.py", index().url.trim_end_matches('/'));
            let graph = json!({"name": "unit", "implementation": "PYTHON_SERVER", "modelUri": uri, "parameters": parameters});
            json!({"name": name, "traffic": traffic, "replicas": replicas, "graph": graph})
        };
        let state = if self.is_broken { "broken" } else { "good" };
        json!({"predictors": [
            predictor("main", 60, self.replicas, 0, "good"),
            predictor("canary", 40, 1, self.version, state),
        ]})
    }

    fn app(&self) -> Value {
        let code =
            if self.is_broken { "raise SystemExit('broken')" } else { include_str!("app.py") };
        let container = json!({
            "name": "web", "image": "python:3.12-slim", "command": ["python", "-c", code],
            "env": [{"name": "VERSION", "value": self.version.to_string()}],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
        });
        let template =
            json!({"metadata": {"labels": {"app": "app"}}, "spec": {"containers": [container]}});
        json!({"replicas": self.replicas, "template": template})
    }
}
