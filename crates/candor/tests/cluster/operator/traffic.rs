//! A model's calls go where its manifest says, and none is lost while that changes.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep, spawn};
use std::time::Duration;

use serde_json::{Value, json};

use super::models::{container, model, predict, predictor};
use super::{http, ready};
use crate::harness::{Namespace, eventually, setting};

const NAMES: [&str; 2] = ["main", "canary"];

/// It needs no unit, so it speaks gRPC too, and its answers have its name in their routing.
fn stub(name: &str, traffic: u32) -> Value {
    let graph = json!({"name": name, "implementation": "SIMPLE_ROUTER", "children": [{"name": "m", "implementation": "SIMPLE_MODEL"}]});
    let env = json!([{"name": "SELDON_ENABLE_ROUTING_INJECTION", "value": "1"}]);
    json!({"name": name, "traffic": traffic, "graph": graph, "svcOrchSpec": {"env": env}})
}

fn name_in(answer: &[u8]) -> String {
    let answer = String::from_utf8_lossy(answer);
    let name = NAMES.into_iter().find(|name| answer.contains(name));
    name.unwrap_or_else(|| panic!("{answer}")).to_owned()
}

/// One that keeps its connection however long it is idle, and waits for a slow answer.
fn patient() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).max_idle_age(Duration::MAX);
    config.timeout_global(Some(Duration::from_secs(150))).build().into()
}

fn ask(agent: &ureq::Agent, service: &str) -> String {
    let response = agent.post(format!("{service}api/v1.0/predictions")).send(r#"{"strData": ""}"#);
    name_in(&response.unwrap().body_mut().read_to_vec().unwrap())
}

/// A gRPC caller that connects again only after GOAWAY.
struct Grpc {
    address: String,
    runtime: tokio::runtime::Runtime,
    connection: Option<h2::client::SendRequest<bytes::Bytes>>,
}

impl Grpc {
    fn new(service: &str) -> Self {
        let address = service.replace("http://", "").replace(":8000/", ":5001");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { address, runtime, connection: None }
    }

    fn ask(&mut self) -> String {
        let Self { address, runtime, connection } = self;
        let outcome = runtime.block_on(async {
            if connection.is_none() {
                let stream = tokio::net::TcpStream::connect(&*address).await.unwrap();
                stream.set_nodelay(true).unwrap();
                let (sender, driver) = h2::client::handshake(stream).await?;
                tokio::spawn(driver);
                *connection = Some(sender);
            }
            let request =
                ureq::http::Request::post(format!("http://{address}/seldon.protos.Seldon/Predict"));
            let request = request.header("content-type", "application/grpc").body(()).unwrap();
            let mut sender = connection.clone().unwrap().ready().await?;
            let (response, mut body) = sender.send_request(request, false)?;
            body.send_data(vec![0; 5].into(), true)?;
            let mut answer = response.await?.into_body();
            let message = answer.data().await.expect("the call failed")?;
            answer.flow_control().release_capacity(message.len())?;
            Ok::<_, h2::Error>(name_in(&message))
        });
        outcome.unwrap_or_else(|error| {
            assert!(error.is_go_away(), "{error}");
            self.connection = None;
            self.ask()
        })
    }
}

/// What callers have been answered since it was last emptied.
#[derive(Default)]
struct Answers(Mutex<Vec<(usize, String)>>);

impl Answers {
    fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut *self.0.lock().unwrap()).into_iter().map(|(_, it)| it).collect()
    }

    /// Asserts who answers from now on, over some calls of each caller.
    #[track_caller]
    fn are_from(&self, expected: &[&str]) {
        let callers: BTreeSet<_> = self.0.lock().unwrap().iter().map(|(it, _)| *it).collect();
        self.take();
        eventually("each caller to be answered", || {
            let answers = self.0.lock().unwrap();
            let has_enough = |caller| answers.iter().filter(|it| it.0 == caller).count() >= 10;
            callers.iter().copied().all(has_enough).then_some(()).ok_or(format!("{answers:?}"))
        });
        assert_eq!(Vec::from_iter(self.take()), expected);
    }
}

type Caller<'a> = Box<dyn FnMut() -> String + Send + 'a>;

/// A caller panics if a call fails, and so fails the test.
fn under_load(callers: Vec<Caller<'_>>, edits: impl FnOnce(&Answers) + Send) {
    let (answers, done) = (&Answers::default(), &AtomicBool::new(false));
    scope(|threads| {
        for (index, mut caller) in callers.into_iter().enumerate() {
            threads.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    let answer = caller();
                    answers.0.lock().unwrap().push((index, answer));
                    sleep(Duration::from_millis(25));
                }
            });
        }
        let edited = threads.spawn(|| edits(answers)).join();
        done.store(true, Ordering::Relaxed);
        edited.unwrap();
    });
}

fn stub_callers(service: &str) -> Vec<Caller<'_>> {
    let (kept, mut grpc) = (patient(), Grpc::new(service));
    vec![
        Box::new(move || ask(&kept, service)),
        Box::new(move || ask(&patient(), service)),
        Box::new(move || grpc.ask()),
    ]
}

fn unit_callers(service: &str) -> Vec<Caller<'_>> {
    let kept = http();
    vec![
        Box::new(move || predict(&kept, service).unwrap()),
        Box::new(move || predict(&http(), service).unwrap()),
    ]
}

impl Namespace {
    #[track_caller]
    fn serve(&self, predictors: Value) {
        self.put(&[model("shop", predictors)]);
        self.wait_until_ready("sdep/shop");
    }

    /// The model's address, once this node leads to it.
    fn shop(&self) -> String {
        let service = self.address_of("shop");
        eventually("the Service to answer", || {
            patient().get(format!("{service}ready")).call().map_err(|it| it.to_string())
        });
        service
    }

    #[track_caller]
    fn wait_for_traffic(&self, reason: &str) -> String {
        let condition = |found: &Value| {
            let mut all = found["status"]["conditions"].as_array().into_iter().flatten();
            all.find(|it| it["type"] == "TrafficReady" && it["reason"] == reason).cloned()
        };
        let found = self.wait_for("sdep/shop", reason, |found| {
            found["status"]["observedGeneration"] == found["metadata"]["generation"]
                && condition(found).is_some()
        });
        condition(&found).unwrap()["message"].as_str().unwrap().to_owned()
    }

    fn pods_of(&self, predictor: &str) -> String {
        let label = format!("seldon-app=shop-{predictor}");
        self.kubectl([
            "get",
            "pods",
            "-l",
            &label,
            "-o",
            "jsonpath={..metadata.uid} {..restartCount}",
        ])
        .ok()
    }
}

#[test]
fn open_connections_follow_the_weights_by_the_time_the_model_is_ready() {
    let ns = Namespace::new();
    ns.serve(json!([stub("main", 100)]));
    let (service, own_service, pods) = (ns.shop(), ns.address_of("shop-main"), ns.pods_of("main"));
    let (idle, idle_at_main, mut idle_grpc) = (patient(), patient(), Grpc::new(&service));
    assert_eq!(
        [ask(&idle, &service), ask(&idle_at_main, &own_service), idle_grpc.ask()],
        ["main"; 3]
    );
    // A gRPC library reads its connection while it is idle too.
    let (wake, woken) = tokio::sync::oneshot::channel();
    let idle_grpc = spawn(move || idle_grpc.runtime.block_on(woken).map(|()| idle_grpc.ask()));
    under_load(stub_callers(&service), |answers| {
        ns.serve(json!([stub("main", 0), stub("canary", 100)]));
        answers.are_from(&["canary"]);
        wake.send(()).unwrap();
        assert_eq!([ask(&idle, &service), idle_grpc.join().unwrap().unwrap()], ["canary"; 2]);
        assert_eq!(ask(&idle_at_main, &own_service), "main");

        ns.serve(json!([stub("main", 100), stub("canary", 0)]));
        answers.are_from(&["main"]);
        assert_eq!(ns.wait_for_traffic("WeightsInForce"), "main 100%, canary 0%");
        assert_eq!(ns.pods_of("main"), pods);
    });
}

#[test]
fn a_canary_gets_calls_only_while_it_is_ready_and_outlives_the_first_predictor() {
    let ns = Namespace::new();
    ns.serve(json!([predictor("main", 100, 0)]));
    let service = ns.shop();
    under_load(unit_callers(&service), |answers| {
        let mut corrupt = predictor("canary", 100, 0);
        corrupt["componentSpecs"][0]["spec"]["containers"][0]["command"] =
            json!(["python", "-c", "import absent"]);
        ns.put(&[model("shop", json!([predictor("main", 0, 0), corrupt]))]);
        ns.wait_for("sdep/shop", "to crash", |it| {
            !["Ready", "Progressing"].contains(&ready(it)["reason"].as_str().unwrap())
        });
        assert_eq!(
            ns.wait_for_traffic("WaitingForPredictor"),
            "the traffic is main 100% until the new pods of predictor canary are ready"
        );
        answers.are_from(&["/main"]);

        ns.serve(json!([predictor("main", 50, 0), predictor("canary", 50, 0)]));
        answers.are_from(&["/canary", "/main"]);

        let mut emptied = predictor("main", 50, 0);
        emptied["replicas"] = json!(0);
        ns.put(&[model("shop", json!([emptied, predictor("canary", 50, 0)]))]);
        assert!(
            ns.wait_for_traffic("PredictorUnavailable")
                .starts_with("predictor main has no ready pod")
        );
        ns.wait_until_gone("pods -l seldon-app=shop-main");
        answers.are_from(&["/canary"]);

        // Counted afresh, its ports would be the first predictor's.
        let pods = ns.pods_of("canary");
        ns.serve(json!([predictor("canary", 100, 0)]));
        ns.wait_until_gone("deployment/shop-split");
        answers.are_from(&["/canary"]);
        assert_eq!(ns.pods_of("canary"), pods);
    });
}

#[test]
fn promoting_a_canary_in_place_never_returns_to_the_old_model() {
    let ns = Namespace::new();
    let serving = |name: &str, traffic, answer: &str| {
        let mut predictor = predictor("m", traffic, 0);
        predictor["name"] = json!(name);
        predictor["componentSpecs"][0]["spec"]["containers"][0]["env"] =
            json!([{"name": "PREDICTIVE_UNIT_ID", "value": answer}]);
        predictor
    };
    ns.serve(json!([serving("main", 0, "old"), serving("canary", 100, "new")]));
    let service = ns.shop();
    under_load(unit_callers(&service), |answers| {
        ns.serve(json!([serving("main", 100, "new")]));
        ns.wait_until_gone("pods -l seldon-app=shop-canary");
        assert_eq!(Vec::from_iter(answers.take()), ["/new"]);
    });
}

#[test]
fn a_sleeper_takes_the_calls_of_a_canary_that_is_removed() {
    let ns = Namespace::new();
    let sleeper = |traffic| {
        let mut sleeper = stub("main", traffic);
        sleeper["annotations"] = json!({"candor.run/idle-timeout": "1s"});
        sleeper
    };
    ns.serve(json!([sleeper(100)]));
    ns.wait_until_gone("pods -l seldon-app=shop-main");
    ns.serve(json!([sleeper(0), stub("canary", 100)]));
    let service = ns.shop();
    under_load(stub_callers(&service), |answers| {
        assert_eq!(ask(&patient(), &service), "canary");
        ns.wait_until_gone("pods -l seldon-app=shop-main");
        ns.serve(json!([sleeper(100)]));
        answers.are_from(&["main"]);
    });
}

#[test]
fn a_pod_that_stops_finishes_a_call_of_45_seconds() {
    let ns = Namespace::new();
    let pod = json!({"spec": {"containers": [container("main", 45)]}});
    ns.serve(json!([{"name": "main", "graph": {"name": "main", "type": "MODEL"}, "componentSpecs": [pod]}]));
    let service = ns.shop();
    let call = spawn(move || predict(&patient(), &service));
    eventually("the call to begin", || {
        let log = ns.kubectl(["logs", "deployment/shop-main-0-main", "-c", "main"]).ok();
        if log.contains("called") { Ok(()) } else { Err(log) }
    });
    ns.kubectl(["delete", "pods", "-l", "seldon-app", "--wait=false"]).ok();
    assert_eq!(call.join().unwrap(), Ok("/main".into()));
}

/// A logger that takes a second over each event, and the count of those that it has.
fn slow_logger() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind((setting("HOST"), 0)).unwrap();
    let (url, count) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&count);
    spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, count) = (BufReader::new(stream.unwrap()), Arc::clone(&counted));
            spawn(move || {
                let head =
                    (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
                let length = head
                    .filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                    .last();
                stream.read_exact(&mut vec![0; length.unwrap()]).unwrap();
                sleep(Duration::from_secs(1));
                count.fetch_add(1, Ordering::Relaxed);
                stream
                    .get_mut()
                    .write_all(b"HTTP/1.1 204 OK\r\nconnection: close\r\n\r\n")
                    .unwrap();
            });
        }
    });
    (url, count)
}

#[test]
fn a_pod_that_stops_sends_its_payload_logs_or_says_how_many_it_lost() {
    const CALLS: usize = 160;
    let ns = Namespace::new();
    let logged = |name, url: &str, grace: Option<u32>| {
        let mut predictor = stub(name, 50);
        predictor["graph"]["children"][0]["logger"] = json!({"mode": "request", "url": url});
        predictor["componentSpecs"] =
            json!([{"spec": {"containers": [], "terminationGracePeriodSeconds": grace}}]);
        predictor
    };
    let ((url, count), (hurried_url, hurried_count)) = (slow_logger(), slow_logger());
    ns.serve(json!([logged("main", &url, None), logged("canary", &hurried_url, Some(8))]));
    let agent = patient();
    let mut logs = ns.command("kubectl");
    let logs = logs
        .args(["logs", "-f", "deployment/shop-canary-svc-orch"])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut logs = super::Running(logs);
    let mut log = BufReader::new(logs.0.stdout.take().unwrap());
    log.read_line(&mut String::new()).unwrap();
    for own in ["shop-main", "shop-canary"].map(|name| ns.address_of(name)) {
        (0..CALLS).for_each(|_| drop(ask(&agent, &own)));
    }
    ns.kubectl(["delete", "pods", "-l", "seldon-app"]).ok();
    assert_eq!(count.load(Ordering::Relaxed), CALLS);

    let log = std::io::read_to_string(log).unwrap();
    let said = log
        .split(" payload logs are lost")
        .next()
        .and_then(|it| it.rsplit(' ').next()?.parse().ok());
    let (said, lost): (usize, _) =
        (said.expect(&log), CALLS - hurried_count.load(Ordering::Relaxed));
    // It goes on sending while it says so.
    assert!(lost > 0 && (lost..CALLS).contains(&said), "{lost} were lost: {log}");
}
