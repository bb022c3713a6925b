//! Restores from `kubectl get -o yaml`, with the commands of docs/operating.md.
//!
//! Another namespace stands for another cluster: every owner has a new uid there too.

use serde_json::json;

use super::shop;
use crate::harness::{Namespace, binary};

const KINDS: &str = "controllerrevisions,replicationcontrollers,configmaps,secrets,candor";

pub(super) struct Backup(String);

impl Backup {
    pub(super) fn take(ns: &Namespace, selection: &str) -> Self {
        let line = format!("get {KINDS} -o yaml {selection}");
        let exported = ns.kubectl(line.split(' ')).ok();
        Self(exported.replace(&ns.name, "NAMESPACE"))
    }

    /// Also makes the one Service that the team wrote.
    fn unpack(&self, ns: &Namespace) {
        ns.write("backup.yaml", self.0.replace("NAMESPACE", &ns.name));
        ns.kubectl("create service clusterip app --tcp=8080".split(' ')).ok();
    }

    pub(super) fn deploy(&self, ns: &Namespace) {
        self.unpack(ns);
        ns.candor(["deploy", "backup.yaml"]).ok();
    }

    pub(super) fn create_without_owners(&self, ns: &Namespace) {
        self.unpack(ns);
        let patch = r#"patch --local -f backup.yaml --type=merge -p {"metadata":{"ownerReferences":null}} -o json"#;
        ns.write("unowned.json", ns.kubectl(patch.split(' ')).ok());
        ns.kubectl(["create", "-f", "unowned.json"]).ok();
    }
}

#[test]
fn a_backup_comes_back_with_its_history_and_a_plain_one_with_all_that_users_wrote() {
    let ns = Namespace::new();
    shop::create(&ns, &binary());
    ns.merge("function/plain", json!({"spec": shop::function("plain", "two")["spec"]}));
    shop::wait_until_serving(&ns, "two", 2);
    let backup = Backup::take(&ns, "--field-selector=metadata.name!=kube-root-ca.crt");
    let (password, plain) = (shop::password(&ns), ns.kubectl(["get", "candor", "-oyaml"]).ok());
    ns.kubectl(["delete", "functions,sdep,dc", "--all"]).ok();
    ns.wait_until_gone("httptrigger/route");
    ns.wait_until_gone("cronjobtrigger/yearly");

    std::thread::scope(|scope| {
        for restore in [Backup::deploy, Backup::create_without_owners] {
            let (ns, backup, password) = (&ns, &backup, &password);
            scope.spawn(move || {
                let new = ns.another();
                restore(backup, &new);
                shop::wait_until_serving(&new, "two", 2);
                assert_eq!(shop::history(&new, "function/plain", "revision"), json!([1, 2]));
                assert_eq!(shop::history(&new, "dc/app", "revision"), json!([1, 2]));
                assert_eq!(shop::history(&new, "sdep/model", "phase")[0], "Complete");
                shop::undo(&new, &["function/plain", "dc/app"]);
                shop::wait_until_serving(&new, "one", 1);
                shop::deploy_app(&new, &binary(), 1);
                assert_eq!(shop::password(&new), *password);
            });
        }
        for made in ["rc/app-2", "deployment/plain", "service/model"] {
            ns.wait_until_gone(made);
        }
        ns.apply(&plain);
        shop::wait_until_serving(&ns, "two", 2);
    });
}

#[test]
fn a_models_files_survive_a_plain_restore_and_still_go_with_the_model() {
    let ns = Namespace::new();
    ns.candor(["init", "model", "scores"]).ok();
    ns.candor(["deploy", "scores"]).ok();
    let files = ns.kubectl(["get", "configmaps", "-lcandor.run/files-of", "-oname"]).ok();
    let backup = ns.kubectl(["get", &files, "sdep/scores", "-oyaml"]).ok();
    ns.kubectl(["delete", "sdep/scores"]).ok();
    ns.wait_until_gone(&files);
    ns.wait_until_gone("service/scores");
    ns.apply(&backup);
    ns.wait_until_ready("sdep/scores");
    assert!(ns.get(&files).is_some());
}
