//! Scaling on demand: going to zero, waking, and the edge between the two.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use super::models::{container, model, predict, predictor};
use super::{fetch, function, http, object, ready};
use crate::harness::{Namespace, audit_log, eventually, run};

/// Answers with its pod's name, after the seconds that it is sent.
const HANDLER: &str =
    "import socket, time; time.sleep(float(event['data'] or 0)); return socket.gethostname()";

/// Held to replace the activator, and to count on there being just one.
static ONE_ACTIVATOR: Mutex<()> = Mutex::new(());

fn on_demand(mut object: Value) -> Value {
    object["metadata"]["annotations"] =
        json!({"candor.run/idle-timeout": "1s", "candor.run/max-replicas": "2"});
    object
}

fn post(url: &str, body: &str) -> ureq::http::Response<ureq::Body> {
    let request = http().post(url).config().timeout_global(Some(Duration::from_secs(150))).build();
    request.send(body).unwrap_or_else(|error| panic!("a call to {url} was lost: {error}"))
}

/// One attempt on a new connection, which must succeed.
fn call(url: &str, seconds: &str) -> String {
    let mut response = post(url, seconds);
    let text = response.body_mut().read_to_string().unwrap();
    assert_eq!(response.status(), 200, "{url}: {text}");
    text
}

impl Namespace {
    #[track_caller]
    fn wait_until_asleep(&self, object: &str, workload: &str) {
        self.wait_for(object, "to be asleep", |found| {
            found["status"]["asleep"] == true && ready(found)["status"] == "True"
        });
        self.wait_until_gone(&format!("pods -l candor.run/scaled={workload}"));
    }

    /// Returns within moments of the change, where polling would miss the edge.
    #[track_caller]
    fn watch_for(&self, object: &str, field: &str) {
        self.kubectl(["wait", object, &format!("--for=jsonpath={field}"), "--timeout=120s"]).ok();
    }

    fn activator_writes(&self) -> usize {
        let log = std::fs::read_to_string(audit_log()).unwrap();
        let signs = [":candor-activator\"".to_owned(), format!("/namespaces/{}/", self.name)];
        log.lines().filter(|line| signs.iter().all(|sign| line.contains(sign))).count()
    }
}

#[test]
fn a_function_sleeps_through_probes_and_wakes_for_200_calls_at_once() {
    let ns = Namespace::new();
    let schedule = json!({"function-name": "nap", "schedule": "0 0 1 1 *"});
    ns.put(&[on_demand(function("nap", HANDLER)), object("CronJobTrigger", "yearly", schedule)]);
    let url = ns.address_of("nap");
    ns.wait_until_asleep("function/nap", "nap");
    let port = || ns.get("endpointslice/nap.activator").unwrap()["ports"][0]["port"].take();
    let (first_port, writes) = (port(), (ns.operator_writes().len(), ns.activator_writes()));
    assert!(writes.1 > 0);

    for path in ["healthz", "metrics"] {
        assert_eq!(fetch(&http(), &format!("{url}{path}"), &[]).unwrap().0, 200);
    }
    assert!(ns.candor(["list", "fn"]).ok().contains("asleep"));
    for subject in ["function/nap", "service/nap"] {
        let report = ns.candor(["why", subject, "-o", "json"]).ok();
        assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["state"], "asleep", "{report}");
    }
    ns.candor(["why"]).ok();
    assert_eq!((ns.operator_writes().len(), ns.activator_writes()), writes);

    // Its successor takes over the port.
    let turn = ONE_ACTIVATOR.lock();
    let activators = "-l=app.kubernetes.io/name=candor-activator";
    ns.kubectl(["delete", "pods", activators, "-n", "candor-system"]).ok();
    drop(turn);
    assert_eq!(port(), first_port);

    scope(|threads| (0..200).for_each(|_| drop(threads.spawn(|| call(&url, "0.1")))));
    eventually("a call that nothing of ours carries", || {
        let response = post(&url, "0");
        let door = ns.get("endpointslice/nap.activator").unwrap();
        let is_direct =
            door["endpoints"][0].is_null() && !response.headers().contains_key("connection");
        is_direct.then_some(()).ok_or(format!("{door:#}\n{:?}", response.headers()))
    });

    ns.wait_for("function/nap", "to sleep again", |found| found["status"]["asleep"] == true);
    assert!(ns.candor(["call", "fn/nap", "--data", "0"]).ok().starts_with("nap-"));
}

#[test]
fn a_model_of_two_pods_wakes_for_rest_and_another_for_grpc() {
    let ns = Namespace::new();
    let pod = |name| json!({"spec": {"containers": [container(name, 0)], "terminationGracePeriodSeconds": 6}});
    let graph = json!({"name": "a", "type": "MODEL", "children": [{"name": "b", "type": "MODEL"}]});
    let chain = json!([{"name": "main", "graph": graph, "componentSpecs": [pod("a"), pod("b")]}]);
    let stub = json!([{"name": "main", "graph": {"name": "s", "implementation": "SIMPLE_MODEL"}}]);
    ns.put(&[on_demand(model("chain", chain)), on_demand(model("stub", stub))]);
    ns.wait_until_asleep("sdep/chain", "chain-main");
    ns.wait_until_asleep("sdep/stub", "stub-main");
    ns.wait_until_gone("pods");
    assert_eq!(ns.get("sdep/chain").unwrap()["status"]["state"], "Available");

    let patient = ureq::Agent::config_builder().proxy(None).build().into();
    assert_eq!(predict(&patient, &ns.address_of("chain")), Ok("/a/b".into()));

    ns.write("empty-message", [0; 5]);
    let url = ns.address_of("stub-main").replace(":8000/", ":5001/seldon.protos.Seldon/Predict");
    let grpc = "-sS --http2-prior-knowledge -H content-type:application/grpc -H te:trailers \
                --data-binary @empty-message -o answer -D -";
    let headers = run(ns.command("curl").args(grpc.split_whitespace()).arg(url)).ok();
    // curl shows no trailers after a body of known length, so the status is not to be seen.
    let answer = std::fs::read(ns.folder().join("answer")).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("class0"), "{headers}");
}

#[test]
fn a_canary_that_cannot_wake_is_passed_over() {
    let ns = Namespace::new();
    let mut canary = predictor("canary", 50, 0);
    canary["annotations"] = json!({"candor.run/idle-timeout": "1s"});
    canary["componentSpecs"][0]["spec"]["containers"][0]["image"] = json!("absent:1");
    ns.put(&[model("pair", json!([predictor("main", 50, 0), canary]))]);
    ns.wait_for_lasting_cause("sdep/pair", "ImageNotFound");
    let url = ns.address_of("pair");
    eventually("the model to answer", || predict(&http(), &url));
    for _ in 0..4 {
        assert_eq!(predict(&http(), &url), Ok("/main".into()));
    }
}

#[test]
fn twenty_cycles_lose_no_call_at_the_edge() {
    const FUNCTIONS: u64 = 7;
    /// Of the door's opening and the last pod, and of a pod's end and its last call.
    const OVERLAP: Duration = Duration::from_secs(2);
    const LINGER: Duration = Duration::from_secs(5);

    let ns = Namespace::new();
    let cycle = |name: &str, url: &str, number: u64| {
        let (deployment, old_pod) = (format!("deployment/{name}"), call(url, "0"));
        ns.wait_until_ready(&format!("function/{name}"));
        scope(|threads| {
            // A long call that starts just before or just after the pod is told to stop.
            if number % 2 == 1 {
                ns.watch_for(
                    &format!("endpointslice/{name}.activator"),
                    "{.endpoints[0].addresses[0]}",
                );
                sleep(OVERLAP - Duration::from_millis(400) + Duration::from_millis(number * 40));
                threads.spawn(|| call(url, "1"));
            }
            ns.watch_for(&deployment, "{.spec.replicas}=0");
            // Then calls from some moment of its last seconds, until another pod has taken over.
            sleep(Duration::from_millis(number * number * 15));
            let began = Instant::now();
            while call(url, "0") == old_pod && began.elapsed() < LINGER {
                sleep(Duration::from_millis(20));
            }
        });
    };
    scope(|threads| {
        for first in 0..FUNCTIONS {
            let (ns, cycle, name) = (&ns, &cycle, format!("edge-{first}"));
            threads.spawn(move || {
                ns.put(&[on_demand(function(&name, HANDLER))]);
                let url = ns.address_of(&name);
                super::await_answer(&url, &[], 200, &name);
                (first..20)
                    .step_by(FUNCTIONS as usize)
                    .for_each(|number| cycle(&name, &url, number));
            });
        }
    });
}

#[test]
fn a_pod_that_cannot_start_gives_503_with_the_cause_and_a_new_version_is_proven() {
    let ns = Namespace::new();
    let mut fragile = on_demand(function(
        "fragile",
        "return 'well'\nimport os; assert 'BROKEN' not in os.environ",
    ));
    let main = json!({"name": "fragile", "envFrom": [{"configMapRef": {"name": "fault", "optional": true}}]});
    fragile["spec"]["deployment"] = json!({"spec": {"template": {"spec": {"containers": [main]}}}});
    ns.put(&[fragile, on_demand(function("edited", HANDLER))]);
    ns.wait_until_asleep("function/fragile", "fragile");
    ns.wait_until_asleep("function/edited", "edited");

    ns.merge("function/edited", json!({"spec": {"function": "raise KeyError('new')"}}));
    ns.kubectl(["create", "configmap", "fault", "--from-literal=BROKEN=1"]).ok();
    let mut response = post(&ns.address_of("fragile"), "");
    let text = response.body_mut().read_to_string().unwrap();
    assert_eq!(response.status(), 503, "{text}");
    let code = response.headers()["candor-cause"].to_str().unwrap();
    assert!(text.contains(code) && !text.contains("AssertionError"), "{text}");
    assert!(ns.wait_for_lasting_cause("function/fragile", code).contains("AssertionError"));

    // Nobody has called this one.
    assert!(ns.wait_for_lasting_cause("function/edited", code).contains("KeyError"));
    assert_eq!(ns.get("deployment/edited").unwrap()["spec"]["replicas"], 0);
    assert!(call(&ns.address_of("edited"), "0").starts_with("edited-"));
}

#[test]
fn calls_past_the_bound_are_refused_at_once() {
    let ns = Namespace::new();
    let mut slow = on_demand(function("slow", HANDLER));
    let wait = json!({"name": "wait", "image": "busybox", "command": ["sleep", "600"]});
    let pod = json!({"initContainers": [wait], "terminationGracePeriodSeconds": 1});
    slow["spec"]["deployment"] = json!({"spec": {"template": {"spec": pod}}});
    slow["metadata"]["annotations"]["candor.run/max-replicas"] = json!("1");
    ns.put(&[slow]);
    let (url, _turn) = (ns.address_of("slow"), ONE_ACTIVATOR.lock());
    super::await_answer(&format!("{url}healthz"), &[], 503, "");

    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let send = |_| {
        let mut stream = TcpStream::connect(url["http://".len()..].trim_end_matches('/')).unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\nhost: slow\r\n\r\n").unwrap();
        stream.set_nonblocking(true).unwrap();
        (stream, Vec::new())
    };
    let mut calls: Vec<_> = (0..1010).map(send).collect();
    eventually("all but 1,000 calls to be refused", || {
        // The read of a held call would block.
        calls.iter_mut().for_each(|(stream, answer)| drop(stream.read_to_end(answer)));
        let answers = calls.iter().map(|(_, answer)| String::from_utf8_lossy(answer));
        let answers: Vec<_> = answers.filter(|answer| !answer.is_empty()).collect();
        let is_refusal =
            |it: &str| it.starts_with("HTTP/1.1 503") && it.contains("[TooManyCallsHeld]");
        let is_done = answers.len() == 10 && answers.iter().all(|answer| is_refusal(answer));
        is_done.then_some(()).ok_or(format!("{answers:#?}"))
    });
}

#[test]
fn an_autoscaler_is_a_conflict_and_opting_out_wakes() {
    let ns = Namespace::new();
    ns.put(&[on_demand(function("torn", HANDLER))]);
    let sleeps = |found: &Value| found["status"]["asleep"] == true;
    ns.wait_for("function/torn", "to be asleep", sleeps);

    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "torn"});
    ns.put(&[json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "rival"},
        "spec": {"scaleTargetRef": target, "maxReplicas": 3},
    })]);
    let message = ns.wait_for_lasting_cause("function/torn", "AutoscalerConflict");
    assert!(message.contains("horizontalpodautoscaler/rival"), "{message}");
    ns.wait_until_gone("endpointslice/torn.activator");
    assert_eq!(ns.get("deployment/torn").unwrap()["spec"]["replicas"], 1);

    ns.kubectl(["delete", "hpa/rival"]).ok();
    ns.wait_for("function/torn", "to be asleep again", sleeps);
    ns.merge("function/torn", json!({"metadata": {"annotations": null}}));
    ns.wait_for("function/torn", "to wake", |found| {
        found["status"]["asleep"].is_null() && found["status"]["readyReplicas"] == 1
    });
    ns.wait_until_gone("endpointslice/torn.activator");
}

#[test]
fn a_caller_whom_a_policy_refuses_neither_reaches_a_function_nor_wakes_it() {
    let ns = Namespace::new();
    let elsewhere = ns.another();
    let policy = |name, spec: Value| json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec});
    let admitting = |peer: Value| {
        let rule = json!({"from": [peer], "ports": [{"port": 8000, "endPort": 8100}]});
        policy(
            "in",
            json!({"podSelector": {"matchLabels": {"function": "vault"}}, "ingress": [rule]}),
        )
    };
    let pod = |name, role, command: &[&str]| {
        let container = json!({"name": "main", "image": "busybox", "command": command});
        let spec = json!({"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"role": role, "name": name}}, "spec": spec})
    };
    let idle = ["sleep", "600"];
    elsewhere.put(&[pod("foreign", "teller", &idle)]);
    ns.put(&[
        admitting(json!({"podSelector": {"matchLabels": {"role": "teller"}}})),
        policy("out", json!({"podSelector": {"matchLabels": {"name": "confined"}}, "policyTypes": ["Egress"]})),
        pod("stranger", "guest", &idle),
        pod("confined", "teller", &idle),
        on_demand(function("vault", HANDLER)),
    ]);
    let url = ns.address_of("vault");
    ns.wait_until_asleep("function/vault", "vault");

    let generation = || ns.get("deployment/vault").unwrap()["metadata"]["generation"].take();
    let asleep = generation();
    for (home, caller) in [(&ns, "stranger"), (&ns, "confined"), (&elsewhere, "foreign")] {
        home.watch_for(&format!("pod/{caller}"), "{.status.phase}=Running");
        home.kubectl(["exec", caller, "--", "wget", "-qO-", &url]).fails(1, &["403"]);
    }
    let from_outside = post(&url, "0");
    assert_eq!(from_outside.status(), 403);
    assert_eq!(from_outside.headers()["candor-cause"], "CallerRefused");
    assert_eq!(generation(), asleep);

    // It calls before its kubelet has reported its address.
    ns.put(&[pod("teller", "teller", &["wget", "-qO-", &url])]);
    let ended = ns.wait_for("pod/teller", "to end", |found| {
        found["status"]["containerStatuses"][0]["state"]["terminated"].is_object()
    });
    let answer = ns.kubectl(["logs", "teller"]).ok();
    assert!(answer.starts_with("vault-"), "{answer}\n{ended}");

    // A call from outside may arrive with a node's address.
    ns.put(&[admitting(json!({"ipBlock": {"cidr": "0.0.0.0/0"}}))]);
    ns.wait_until_asleep("function/vault", "vault");
    assert!(call(&url, "0").starts_with("vault-"));
}

/// The API server proxies only to pods of the Service's own namespace, so not to the activator.
#[test]
fn the_service_proxy_reaches_only_a_function_that_stays_awake() {
    let ns = Namespace::new();
    ns.put(&[on_demand(function("nap", HANDLER))]);
    ns.wait_until_asleep("function/nap", "nap");
    let path = format!("/api/v1/namespaces/{}/services/nap:8080/proxy/", ns.name);
    let invoke = || ns.kubectl(["get", "--raw", &path]);
    invoke().fails(1, &["no endpoints available"]);

    ns.merge(
        "function/nap",
        json!({"metadata": {"annotations": {"candor.run/min-replicas": "1"}}}),
    );
    eventually("the proxy to reach a pod", || {
        let ran = invoke();
        if ran.stdout.starts_with("nap-") { Ok(()) } else { Err(ran.stderr) }
    });
}
