//! Graph logic, on units that are functions of their names.

use std::sync::{Arc, Mutex};

use candor_api::model::UnitStep::{
    Aggregate, Feedback, Predict, Route, TransformInput, TransformOutput,
};
use candor_api::model::{Graph, Node, Protocol, Provider, UnitStep};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::Barrier;

use super::{Executor, Settings};
use crate::log::Log;
use crate::model::exchange::{Answer, Endpoint, Exchange, Fault, Operation, Payload};
use crate::model::named::Named;
use crate::model::split::{Branch, Splitter};
use crate::model::{Telemetry, builtin, message};

/// Each call, as `unit step model body`.
type Calls = Arc<Mutex<Vec<String>>>;

/// Answers with its parameter `says`, unless its name tells it otherwise.
struct Fake {
    node: Node,
    calls: Calls,
    meeting: Arc<Barrier>,
}

impl Endpoint for Fake {
    async fn answer(&self, exchange: Exchange) -> Result<Answer, Fault> {
        let (name, body) = (&self.node.name, String::from_utf8_lossy(&exchange.payload.bytes));
        let step = format!("{:?}", exchange.operation).replace("Step(", "").replace(')', "");
        let model = exchange.model.as_ref().map(|model| format!("@{model}")).unwrap_or_default();
        self.calls.lock().unwrap().push(format!("{name} {step}{model} {body}"));
        match name.as_str() {
            "down" => return Err(Fault::unsent("refused")),
            "strict" if model != "@strict" => return Err(Fault::new(StatusCode::NOT_FOUND, "no")),
            "hangs" => std::future::pending().await,
            "meets" => _ = self.meeting.wait().await,
            _ => {}
        }
        Ok(Payload::from(self.node.parameters.get("says").unwrap_or(&json!(name))).into())
    }

    fn was_ready(&self) -> bool {
        self.node.name != "unready"
    }
}

fn unit(name: &str, steps: &[UnitStep], children: Vec<Node>) -> Node {
    Node { name: name.into(), steps: steps.into(), children, ..Node::default() }
}

fn model(name: &str) -> Node {
    unit(name, &[Predict, Feedback], vec![])
}

fn saying(says: Value, node: Node) -> Node {
    Node { parameters: [("says".into(), says)].into(), ..node }
}

fn router(says: Value) -> Node {
    saying(says, unit("r", &[Route, Feedback], vec![model("a"), model("b")]))
}

fn exchange(protocol: Protocol, operation: Operation, body: &str) -> Exchange {
    let (headers, payload) = (HeaderMap::new(), Payload::json(body.to_owned()));
    Exchange { protocol, operation, model: None, version: None, headers, payload }
}

fn text(outcome: Result<Answer, Fault>) -> String {
    match outcome {
        Ok(answer) => String::from_utf8(answer.payload.bytes.into()).unwrap(),
        Err(fault) => format!("{} {fault}", fault.status.as_u16()),
    }
}

struct Bench {
    telemetry: Telemetry,
    settings: Settings,
    calls: Calls,
    meeting: Arc<Barrier>,
}

impl Bench {
    fn new() -> Self {
        let (settings, calls) = Default::default();
        let telemetry = Telemetry::new(Log::new(|_| {}));
        Self { telemetry, settings, calls, meeting: Arc::new(Barrier::new(2)) }
    }

    fn fake(&self, node: &Node) -> Fake {
        Fake { node: node.clone(), calls: self.calls.clone(), meeting: self.meeting.clone() }
    }

    fn executor(&self, root: Node) -> Executor<Fake> {
        let rest_timeout_ms = Some(if root.name == "hangs" { 1 } else { 60_000 });
        let graph = Graph { root, deployment: "d".into(), rest_timeout_ms, ..Graph::default() };
        Executor::new(&graph, &self.settings, &self.telemetry, &|node| Ok(self.fake(node))).unwrap()
    }

    /// The calls that units got, and the answer.
    async fn run(&self, root: Node, exchange: Exchange) -> String {
        let answer = text(self.executor(root).answer(exchange).await);
        format!("{} => {answer}", std::mem::take(&mut *self.calls.lock().unwrap()).join("; "))
    }

    fn splitter(&self, live: &[(&str, u8)], shadow: Option<(&str, u8)>) -> Splitter<Fake> {
        let branch = |&(name, percent): &(&str, u8)| Branch {
            name: name.into(),
            percent,
            endpoint: Arc::new(self.fake(&model(name))),
        };
        let live = live.iter().map(branch).collect();
        Splitter::new(live, shadow.as_ref().map(branch), &self.telemetry.metrics)
    }

    async fn metrics(&self) -> String {
        let body = self.telemetry.render().collect().await.unwrap();
        String::from_utf8(body.to_bytes().into()).unwrap()
    }
}

fn predict(protocol: Protocol, body: &str) -> Exchange {
    exchange(protocol, Operation::Step(Predict), body)
}

#[tokio::test]
async fn each_type_of_unit_takes_its_turn() {
    let pair = || vec![model("a"), model("b")];
    let nowhere = "leads nowhere; use 0 to 1 for a child, -1 for all or -2 for none";
    for (root, expected) in [
        (model("a"), r#"a Predict x => "a""#),
        (
            unit("t", &[TransformInput], pair()),
            r#"t TransformInput x; a Predict "t"; b Predict "t" => "a""#,
        ),
        (
            unit("o", &[TransformOutput], vec![model("a")]),
            r#"a Predict x; o TransformOutput "a" => "o""#,
        ),
        (
            unit("c", &[Aggregate], pair()),
            r#"a Predict x; b Predict x; c Aggregate ["a","b"] => "c""#,
        ),
        (router(json!({"data": {"ndarray": [[1]]}})), r#"r Route x; b Predict x => "b""#),
        (
            router(json!({"data": {"tensor": {"values": [0.0]}}})),
            r#"r Route x; a Predict x => "a""#,
        ),
        (router(json!([-1])), r#"r Route x; a Predict x; b Predict x => "a""#),
        (router(json!([-2])), "r Route x => x"),
        (router(json!([2])), &format!("r Route x => 502 unit r: the route 2 {nowhere}")),
        (router(json!([-3])), &format!("r Route x => 502 unit r: the route -3 {nowhere}")),
        (
            router(json!([0.5])),
            "r Route x => 502 unit r: its answer cannot be read: a route must be a whole number",
        ),
        (
            unit("f", &[], vec![model("meets"), model("meets")]),
            r#"meets Predict x; meets Predict x => "meets""#,
        ),
        (
            unit("f", &[], vec![model("hangs"), model("down")]),
            "hangs Predict x; down Predict x => 503 unit down: refused",
        ),
        (
            model("hangs"),
            "hangs Predict x => 504 unit hangs: no answer in 1ms, the limit set by seldon.io/rest-timeout",
        ),
    ] {
        assert_eq!(Bench::new().run(root, predict(Protocol::Seldon, "x")).await, expected);
    }
}

#[tokio::test]
async fn answers_become_requests_and_units_get_their_own_names() {
    for (protocol, named, says, expected) in [
        (
            Protocol::V2,
            None,
            json!({"outputs": [1]}),
            r#"a Predict@a x; b Predict@b {"inputs":[1]} => "b""#,
        ),
        (
            Protocol::V2,
            Some("d"),
            json!({"inputs": [1]}),
            r#"a Predict@d x; b Predict@d {"inputs":[1]} => "b""#,
        ),
        (
            Protocol::Tensorflow,
            Some("m"),
            json!({"predictions": [1]}),
            r#"a Predict@m x; b Predict@m {"instances":[1]} => "b""#,
        ),
        (
            Protocol::V2,
            Some("b"),
            json!({}),
            "a Predict@a x => 502 unit a: its answer cannot be read: it has no `outputs` to pass on",
        ),
    ] {
        let root = saying(says, unit("a", &[Predict], vec![model("b")]));
        let call = Exchange { model: named.map(Into::into), ..predict(protocol, "x") };
        assert_eq!(Bench::new().run(root, call).await, expected);
    }
}

#[tokio::test]
async fn feedback_follows_the_injected_route() {
    let bench = Bench { settings: Settings::read(|_| Some("1".into())), ..Bench::new() };
    let mut root = router(json!([1]));
    root.children[1] = saying(json!({"strData": "s"}), model("b"));
    let answer = text(bench.executor(root.clone()).answer(predict(Protocol::Seldon, "x")).await);
    assert_eq!(answer, r#"{"meta":{"routing":{"b":-1,"r":1}},"strData":"s"}"#);

    for (response, hearers, status) in [
        (answer.as_str(), "b r", None),
        ("{}", "a b r", None),
        (r#"{"meta":{"routing":{"r":-2}}}"#, "r", None),
        (r#"{"meta":{"routing":{"r":7}}}"#, "", Some(StatusCode::BAD_REQUEST)),
    ] {
        bench.calls.lock().unwrap().clear();
        let body = format!(r#"{{"response":{response}}}"#);
        let feedback = exchange(Protocol::Seldon, Operation::Step(Feedback), &body);
        let outcome = bench.executor(root.clone()).answer(feedback).await;
        assert_eq!(outcome.err().map(|fault| fault.status), status);
        let heard: Vec<_> =
            bench.calls.lock().unwrap().iter().map(|it| it[..1].to_owned()).collect();
        assert_eq!(heard.join(" "), hearers);
    }
}

#[tokio::test]
async fn built_in_units_need_no_container() {
    let built_in = |provider, step, children| Node { provider, ..unit("u", &[step], children) };
    let test = |ratio: f64| Node {
        parameters: [("ratioA".into(), ratio.into())].into(),
        ..built_in(Provider::RandomAbTest, Route, vec![model("a"), model("b")])
    };
    let mean = |a: Value, b: Value| {
        let children = [a, b].map(|data| saying(json!({"data": data}), model("m")));
        built_in(Provider::AverageCombiner, Aggregate, children.into())
    };
    let tensor = json!({"tensor": {"shape": [1, 2], "values": [3, 5]}});
    for (root, expected) in [
        (test(1.0), r#""a""#),
        (test(0.0), r#""b""#),
        (built_in(Provider::SimpleRouter, Route, vec![model("a"), model("b")]), r#""a""#),
        (built_in(Provider::SimpleModel, Predict, vec![]), r#""values":[0.1,0.9,0.5]"#),
        (mean(json!({"ndarray": [[1, 2]]}), tensor.clone()), r#"{"data":{"ndarray":[[2.0,3.5]]}}"#),
        (
            mean(json!({"ndarray": [[1], [2]]}), tensor.clone()),
            "unit u: cannot average: child 0 has the shape [2,1], child 1 [1,2]",
        ),
        (mean(tensor, json!({"ndarray": [["a", 1]]})), "child 1 is not an array of numbers"),
    ] {
        let answer = text(Bench::new().executor(root).answer(predict(Protocol::Seldon, "x")).await);
        assert!(answer.contains(expected), "{answer}");
    }
}

#[tokio::test]
async fn a_graphs_metadata_joins_its_two_ends() {
    let about =
        |name: &str| json!({"inputs": [format!("{name} in")], "outputs": [format!("{name} out")]});
    let root =
        saying(about("t"), unit("t", &[TransformInput], vec![saying(about("m"), model("m"))]));
    let question = exchange(Protocol::Seldon, Operation::GraphMetadata, "");
    let answer: Value = text(Bench::new().executor(root).answer(question).await).parse().unwrap();
    let models = json!({"t": about("t"), "m": about("m")});
    assert_eq!(
        answer,
        json!({"name": "", "graphinputs": ["t in"], "graphoutputs": ["m out"], "models": models})
    );
}

#[tokio::test]
async fn shares_are_exact_and_pass_over_a_predictor_that_is_down() {
    for (live, expected) in [
        (&[("a", 90), ("b", 10)][..], [90, 10]),
        (&[("a", 33), ("c", 0), ("b", 67)], [33, 67]),
        (&[("b", 0), ("down", 60), ("a", 40)], [100, 0]),
        (&[("unready", 50), ("a", 40), ("b", 10)], [80, 20]),
        (&[("down", 50), ("unready", 40), ("b", 10)], [0, 100]),
    ] {
        let (splitter, mut counts) = (Bench::new().splitter(live, None), [0, 0]);
        for _ in 0..100 {
            splitter.answer(exchange(Protocol::Seldon, Operation::Ready, "")).await.unwrap();
            let answer = text(splitter.answer(predict(Protocol::Seldon, "x")).await);
            counts[[r#""a""#, r#""b""#].iter().position(|it| *it == answer).unwrap()] += 1;
        }
        assert_eq!(counts, expected);
    }
}

#[tokio::test]
async fn with_every_predictor_down_each_cause_is_told() {
    let splitter = Bench::new().splitter(&[("down", 50), ("down", 50)], None);
    let answer = text(splitter.answer(predict(Protocol::Seldon, "x")).await);
    assert_eq!(answer, "503 refused; then: refused");
}

#[tokio::test]
async fn a_shadow_that_hangs_costs_callers_nothing() {
    let bench = Bench::new();
    let splitter = bench.splitter(&[("a", 100)], Some(("hangs", 50)));
    for _ in 0..600 {
        assert_eq!(text(splitter.answer(predict(Protocol::Seldon, "x")).await), r#""a""#);
    }
    let metrics = bench.metrics().await;
    assert!(metrics.contains("predictor_name=\"hangs\",outcome=\"dropped\"} 44\n"), "{metrics}");
}

#[test]
fn an_average_keeps_the_meta_of_every_child() {
    let answer = |meta| json!({"data": {"ndarray": [1.0]}, "meta": meta});
    let answers = vec![
        answer(Value::Null),
        answer(json!({"tags": {"a": 1, "both": 1}, "requestPath": {"a": "a:1"}})),
        answer(json!({"tags": {"both": 2}, "requestPath": {"b": "b:1"}})),
    ];
    let meta = json!({"tags": {"a": 1, "both": 2}, "requestPath": {"a": "a:1", "b": "b:1"}});
    assert_eq!(builtin::average(Protocol::Seldon, answers).unwrap(), answer(meta));
}

#[test]
fn nan_passes_through_the_steps_that_read_an_answer() {
    let answer = || Payload::json(r#"{"outputs":[NaN,-Infinity,"NaN"]}"#);
    let written = |payload: Result<Payload, Fault>| text(payload.map(Answer::from));
    let chained = written(message::chain(Protocol::V2, answer()));
    assert_eq!(chained, r#"{"inputs":[NaN,-Infinity,"NaN"]}"#);
    let routed = written(message::with_routing(answer(), &message::Routing::new()));
    assert_eq!(routed, r#"{"meta":{"routing":{}},"outputs":[NaN,-Infinity,"NaN"]}"#);

    let mean = |protocol, list: &'static str| {
        let answers = message::read_answer(protocol, message::PREDICT, Payload::json(list));
        written(builtin::average(protocol, answers.unwrap()).map(|mean| Payload::from(&mean)))
    };
    let seldon = r#"[{"data":{"ndarray":[NaN,1,1]}},{"data":{"ndarray":[1,Infinity,2]}}]"#;
    assert_eq!(mean(Protocol::Seldon, seldon), r#"{"data":{"ndarray":[NaN,Infinity,1.5]}}"#);
    let v2 =
        r#"[{"outputs":[{"shape":[2],"data":[null,1]}]},{"outputs":[{"shape":[2],"data":[1,2]}]}]"#;
    assert!(mean(Protocol::V2, v2).contains("[null,1.5]"));
    let swapped = r#"[{"data":{"names":["a","b"],"ndarray":[1,2]}},{"data":{"names":["b","a"],"ndarray":[2,1]}}]"#;
    assert!(mean(Protocol::Seldon, swapped).contains("in another order"));
}

#[tokio::test]
async fn the_resources_name_is_passed_on_before_the_units_is_tried() {
    let simple = || Node { provider: Provider::SimpleModel, ..model("s") };
    for (root, name, expected) in [
        (model("a"), "d", r#"a Predict@d x => "a""#),
        (model("strict"), "d", r#"strict Predict@d x; strict Predict@strict x => "strict""#),
        (model("strict"), "other", "strict Predict@other x => 404 unit strict: no"),
        (model("down"), "d", "down Predict@d x => 503 unit down: refused"),
        (simple(), "other", " => 404 unit s: there is no model other; use one of s"),
    ] {
        let call = Exchange { model: Some(name.into()), ..predict(Protocol::V2, "x") };
        assert_eq!(Bench::new().run(root, call).await, expected);
    }
}

#[tokio::test]
async fn our_own_models_answer_only_to_their_names_and_versions() {
    let node = saying(json!({"name": "iris", "versions": ["7"]}), model("a"));
    let named = Named::new(Arc::new(Bench::new().fake(&node)), vec!["a".into()]);
    for (name, version, refusal) in [
        ("a", None, None),
        ("a", Some("v1"), None),
        ("iris", Some("7"), None),
        ("b", None, Some("there is no model b; use one of a, iris")),
        ("a", Some("8"), Some("there is no version 8; use one of 7, v1")),
    ] {
        for operation in [Operation::Ready, Operation::Metadata, Operation::Step(Predict)] {
            let (model, version) = (Some(name.into()), version.map(Into::into));
            let call = Exchange { model, version, ..exchange(Protocol::V2, operation, "") };
            assert_eq!(named.answer(call).await.err().map(|it| it.message).as_deref(), refusal);
        }
    }
}
