use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use candor_api::ingress::{KONG, NGINX, TRAEFIK};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Ran, binary, eventually, install_arguments, run, run_with_input, setting};

static CLUSTER: RwLock<()> = RwLock::new(());

enum Turn {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Exclusive { _guard: RwLockWriteGuard<'static, ()> },
    Borrowed,
}

/// A fresh namespace on a cluster where Candor is installed. Dropping it starts its deletion.
pub(crate) struct Namespace {
    pub(crate) name: String,
    folder: TempDir,
    turn: Turn,
}

impl Namespace {
    pub(crate) fn new() -> Self {
        Self::create(Turn::Shared {
            _guard: CLUSTER.read().unwrap_or_else(PoisonError::into_inner),
        })
    }

    /// No other test runs meanwhile, and Candor is installed again afterwards.
    pub(crate) fn exclusive() -> Self {
        let guard = CLUSTER.write().unwrap_or_else(PoisonError::into_inner);
        Self::create(Turn::Exclusive { _guard: guard })
    }

    /// A second namespace for the same test, which would deadlock if it took a second turn.
    pub(crate) fn another(&self) -> Self {
        Self::create(Turn::Borrowed)
    }

    fn create(turn: Turn) -> Self {
        static KUBECONFIG: LazyLock<Value> = LazyLock::new(|| {
            let view = ["config", "view", "--minify", "--flatten", "-ojson", "--kubeconfig"];
            let config = run(Command::new("kubectl").args(view).arg(setting("KUBECONFIG")));
            serde_json::from_str(&config.ok()).unwrap()
        });
        static INSTALLED: OnceLock<Ran> = OnceLock::new();

        let folder = tempfile::Builder::new().prefix("test-").tempdir().unwrap();
        let name = folder.path().file_name().unwrap().to_str().unwrap().to_lowercase();
        let mut config = KUBECONFIG.clone();
        config["contexts"][0]["context"]["namespace"] = name.as_str().into();
        let namespace = Self { name, folder, turn };
        fs::write(namespace.kubeconfig(), config.to_string()).unwrap();

        let installed = INSTALLED.get_or_init(|| {
            namespace.add_ingress_classes().ok();
            namespace.candor(install_arguments())
        });
        assert_eq!(installed.code, Some(0), "{installed:?}");
        namespace.kubectl(["create", "namespace", &namespace.name]).ok();
        namespace
    }

    /// The classes of controllers that publish no address. None is the default.
    pub(crate) fn add_ingress_classes(&self) -> Ran {
        let classes = [("kong", KONG), ("nginx", NGINX), ("traefik", TRAEFIK)].map(|(name, controller)| {
            json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": name}, "spec": {"controller": controller}})
        });
        let list = json!({"apiVersion": "v1", "kind": "List", "items": classes}).to_string();
        run_with_input(self.command("kubectl").args(["apply", "-f", "-"]), &list)
    }

    /// A kubeconfig whose default namespace is this one.
    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join(".kubeconfig")
    }

    /// The empty folder in which commands run.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file below `folder`.
    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.folder().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// A command that sees this namespace, and none of the user's own credentials.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder()).env("KUBECONFIG", self.kubeconfig());
        command.env("DOCKER_CONFIG", self.folder().join(".docker"));
        command
    }

    pub(crate) fn candor(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Ran {
        run(self.command(binary()).args(args))
    }

    pub(crate) fn kubectl(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Ran {
        run(self.command("kubectl").args(args))
    }

    /// `kubectl apply` of YAML or JSON.
    #[track_caller]
    pub(crate) fn apply(&self, manifest: &str) {
        run_with_input(self.command("kubectl").args(["apply", "-f", "-"]), manifest).ok();
    }

    /// `object` is what follows `kubectl get`: `kind/name`, `pods -l a=b`, `kind/name -n other`.
    #[track_caller]
    pub(crate) fn get(&self, object: &str) -> Option<Value> {
        self.try_get(object).unwrap_or_else(|failure| panic!("{failure}"))
    }

    fn try_get(&self, object: &str) -> Result<Option<Value>, String> {
        let get = ["get", "--ignore-not-found", "--show-managed-fields", "-ojson"];
        let ran = self.kubectl(get.into_iter().chain(object.split(' ')));
        match (ran.code, ran.stdout.trim()) {
            (Some(0), "") => Ok(None),
            (Some(0), json) => Ok(Some(serde_json::from_str(json).unwrap())),
            _ => Err(format!("{ran:?}")),
        }
    }

    /// Gives the object once it exists and `holds`. `what` reads like "to be ready".
    #[track_caller]
    pub(crate) fn wait_for(
        &self,
        object: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("{object} {what}"), || match self.try_get(object)? {
            Some(found) if holds(&found) => Ok(found),
            Some(mut found) => {
                found["metadata"]["managedFields"].take();
                Err(format!("{found:#}"))
            }
            None => Err("it does not exist".into()),
        })
    }

    /// Waits for `Ready=True` at the object's present generation.
    #[track_caller]
    pub(crate) fn wait_until_ready(&self, object: &str) -> Value {
        self.wait_for(object, "to be ready", |found| {
            let mut conditions = found["status"]["conditions"].as_array().into_iter().flatten();
            found["status"]["observedGeneration"] == found["metadata"]["generation"]
                && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
        })
    }

    #[track_caller]
    pub(crate) fn wait_until_gone(&self, object: &str) {
        eventually(&format!("{object} to be gone"), || {
            self.try_get(object)?.map_or(Ok(()), |found| Err(format!("{found:#}")))
        });
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let delete = ["delete", "namespace", &self.name, "--wait=false", "--ignore-not-found"];
        let mut steps = vec![self.kubectl(delete)];
        if matches!(self.turn, Turn::Exclusive { .. }) {
            steps.extend([self.add_ingress_classes(), self.candor(install_arguments())]);
        }
        // A second panic would abort the run, and hide the first.
        if !std::thread::panicking() {
            steps.into_iter().for_each(|step| drop(step.ok()));
        }
    }
}
