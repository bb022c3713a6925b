//! Models from a project's folder and from a real S3 server.

use std::fs::{self, File};
use std::process::Child;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{candor, json_of};
use crate::harness::{Namespace, eventually, index, run, setting};

const KEY_ID: &str = "lab";
const SECRET: &str = "correct-horse";
const ROWS: &str = "[[5.1,3.5,1.4,0.2],[6.0,2.9,4.5,1.5],[6.9,3.1,5.4,2.1]]";
const TRAIN: &str = "
import base64, io, joblib, json, sys
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

model = LogisticRegression(max_iter=500).fit(*load_iris(return_X_y=True))
file = io.BytesIO()
joblib.dump(model, file)
expected = model.predict_proba(json.loads(sys.argv[1])).tolist()
print(json.dumps({'model': base64.b64encode(file.getvalue()).decode(), 'expected': expected}))
";

/// SeaweedFS with the bucket `models`, which only our keys may read.
struct Store<'a> {
    ns: &'a Namespace,
    process: Child,
    url: String,
}

impl<'a> Store<'a> {
    fn start(ns: &'a Namespace) -> Self {
        let keys = json!([{"accessKey": KEY_ID, "secretKey": SECRET}]);
        let user = json!({"name": "lab", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]});
        ns.write("weed/s3.json", json!({"identities": [user]}).to_string());
        let host = setting("HOST");
        let arguments = format!(
            "server -dir=weed -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=16 \
             -volume.max=20 -volume.minFreeSpace=0 -volume.port=8334 -filer.localSocket=weed/filer.sock \
             -s3 -s3.config=weed/s3.json -s3.ip.bind={host} -s3.port=8333 -s3.port.iceberg=0 \
             -s3.localSocket=weed/s3.sock"
        );
        let log = File::create(ns.folder().join("weed/log")).unwrap();
        let process = ns.command("weed").args(arguments.split(' ')).stderr(log).spawn().unwrap();
        Self { ns, process, url: format!("http://{host}:8333") }
    }

    fn put(&self, key: &str, content: impl AsRef<[u8]>) {
        self.ns.write("upload", content);
        let arguments = format!(
            "-sS --fail-with-body --noproxy * -m 20 --aws-sigv4 aws:amz:us-east-1:s3 -u {KEY_ID}:{SECRET} \
             -H x-amz-content-sha256:UNSIGNED-PAYLOAD -X PUT --data-binary @upload {}/models{key}",
            self.url
        );
        eventually(&format!("the store to take models{key}"), || {
            let ran = run(self.ns.command("curl").args(arguments.split(' ')));
            let log = || fs::read_to_string(self.ns.folder().join("weed/log")).unwrap();
            if ran.code == Some(0) { Ok(()) } else { Err(format!("{}\n{ran:?}", log())) }
        });
    }

    /// A Secret for the remote `store`.
    fn secret(&self, name: &str, secret_key: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {
            "RCLONE_CONFIG_STORE_TYPE": "s3",
            "RCLONE_CONFIG_STORE_ENDPOINT": self.url,
            "RCLONE_CONFIG_STORE_ACCESS_KEY_ID": KEY_ID,
            "RCLONE_CONFIG_STORE_SECRET_ACCESS_KEY": secret_key,
        }})
    }
}

impl Drop for Store<'_> {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn publish_wheels() {
    for entry in fs::read_dir(setting("WHEELS")).unwrap().map(Result::unwrap) {
        let file = entry.file_name().into_string().unwrap();
        let project = file.split('-').next().unwrap().replace('_', "-");
        index().put(&format!("/{project}/"), format!("<!DOCTYPE html><a href='/{file}'>x</a>"));
        index().put(&format!("/{file}"), fs::read(entry.path()).unwrap());
    }
}

/// Trains in a pod, which has the Python that will serve the model.
fn train(ns: &Namespace) -> Value {
    let script = format!(
        "pip install -q --no-compile --target /tmp/lib --trusted-host {} -i {} scikit-learn \
         && PYTHONPATH=/tmp/lib python -c \"$0\" \"$1\"",
        setting("HOST"),
        index().url
    );
    let pod = "run train --image=python:3.12-slim --restart=Never --command -- sh -c";
    ns.wait_for("serviceaccount/default", "to exist", |_| true);
    ns.kubectl(pod.split(' ').chain([&script, TRAIN, ROWS])).ok();
    let has_ended =
        |pod: &Value| matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    ns.wait_for("pod/train", "to end", has_ended);
    let log = ns.kubectl(["logs", "train"]).ok();
    serde_json::from_str(log.lines().last().unwrap()).unwrap_or_else(|_| panic!("{log}"))
}

fn sklearn(name: &str, uri: &str, secret: &str) -> Value {
    let unit = json!({"name": "model", "implementation": "SKLEARN_SERVER", "modelUri": uri, "envSecretRefName": secret});
    json!({
        "apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment",
        "metadata": {"name": name},
        "spec": {"annotations": {"candor.run/server": "native"}, "predictors": [{"name": "main", "graph": unit}]},
    })
}

/// Waits for a lasting cause, with this code and the words in its description.
#[track_caller]
fn fails(ns: &Namespace, name: &str, code: &str, words: &[&str]) {
    ns.wait_for(&format!("sdep/{name}"), &format!("to fail with {code} and {words:?}"), |model| {
        let status = &model["status"];
        let description = status["description"].as_str().unwrap_or_default();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        (status["state"] == "Failed" || status["cause"]["clearsByItself"] == false)
            && conditions.any(|it| it["type"] == "Ready" && it["reason"] == code)
            && words.iter().all(|word| description.contains(word))
    });
}

#[test]
fn a_model_in_s3_predicts_as_it_did_in_training_or_says_why_not() {
    let ns = Namespace::new();
    let store = Store::start(&ns);
    publish_wheels();
    let trained = train(&ns);
    store.put("", "");
    store.put(
        "/iris/model.joblib",
        BASE64_STANDARD.decode(trained["model"].as_str().unwrap()).unwrap(),
    );
    // The pickle of a class whose module is not installed.
    store.put("/orphan/model.joblib", "cin_house\nScorer\n(tR.");
    let objects = [
        store.secret("keys", SECRET),
        store.secret("wrong-keys", "battery-staple"),
        sklearn("iris", "store://models/iris", "keys"),
        sklearn("locked", "store://models/iris", "wrong-keys"),
        sklearn("orphan", "store://models/orphan/model.joblib", "keys"),
    ];
    ns.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());

    fails(&ns, "locked", "InitFailed", &["store://models/iris", "SignatureDoesNotMatch"]);
    ns.wait_until_ready("sdep/iris");
    let answer = json_of(&ns, &format!(r#"call sdep/iris -d {{"data":{{"ndarray":{ROWS}}}}}"#));
    assert_eq!(answer["data"]["ndarray"], trained["expected"]);
    fails(&ns, "orphan", "ApplicationCrashed", &["No module named 'in_house'"]);
}

#[test]
fn a_new_model_project_is_deployed_called_changed_and_deleted() {
    let ns = Namespace::new();
    let score =
        || json_of(&ns, r#"call sdep/scores -d {"data":{"ndarray":[[1,2,3]]}}"#)["data"].take();
    let files =
        || ns.kubectl(["get", "configmaps", "-l", "candor.run/files-of=scores", "-oname"]).ok();
    candor(&ns, "init model scores").ok();
    assert!(candor(&ns, "deploy scores").ok().contains("/api/v1.0/predictions"));
    assert_eq!(score(), json!({"names": ["score"], "ndarray": [[3.0]]}));
    let first = files();
    let again = candor(&ns, "deploy scores");
    assert_eq!(again.stderr.matches(" unchanged").count(), 2, "{again:?}");

    let code = fs::read_to_string(ns.folder().join("scores/model/Model.py")).unwrap();
    ns.write(
        "scores/model/Model.py",
        code.replace("sum(row)", "max(row)") + "print('second edition')\n",
    );
    candor(&ns, "deploy scores").ok();
    let second = files();
    assert!(second.contains(&first) && second.lines().count() == 2, "{first} became {second}");
    eventually("the new code to answer", || match score() {
        data if data["ndarray"] == json!([[1.5]]) => Ok(()),
        data => Err(data.to_string()),
    });
    assert!(candor(&ns, "logs sdep/scores").ok().contains("second edition"));
    assert_eq!(json_of(&ns, "list sdep/scores -o json")[0]["state"], "ready");
    candor(&ns, "call sdep/scores").fails(2, &["needs data"]);

    candor(&ns, "delete sdep/scores").ok();
    second.lines().for_each(|files| ns.wait_until_gone(files));
}
