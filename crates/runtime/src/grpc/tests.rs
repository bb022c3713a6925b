use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use candor_api::model::Protocol::{self, Seldon, V2};
use candor_api::model::UnitStep::{Aggregate, Feedback, Predict};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::{Value, json};

use super::*;
use crate::model::exchange::Operation::{self, GraphMetadata, Metadata, Ready, Step};
use crate::model::exchange::{Answer, Endpoint, Exchange, Fault, Payload};

fn request(protocol: Protocol) -> Kind {
    Kind::request(protocol, Step(Predict))
}

fn encode(kind: Kind, value: &Value) -> Bytes {
    to_protobuf(kind, value.into()).unwrap().bytes
}

fn decode(kind: Kind, bytes: impl Into<Bytes>) -> Result<Value, Fault> {
    let body = to_json(kind, Payload::protobuf(bytes))?.bytes;
    Ok(serde_json::Deserializer::from_slice(&body).into_iter().next().unwrap().unwrap())
}

fn tensor(datatype: &str, data: Value) -> Value {
    json!({"name": "x", "datatype": datatype, "shape": [1], "data": data})
}

#[test]
fn every_kind_of_message_comes_back_as_it_went() {
    let text = json!({"strData": ""});
    let meta = json!({"puid": "p", "tags": {"a": [1, null]}, "routing": {"r": 0, "s": -1},
        "requestPath": {"m": "m:1"}, "metrics": [{"key": "k", "type": "TIMER", "value": 0.5}]});
    let tftensor = json!({"dtype": "DT_INT64", "tensorShape": {"dim": [{"size": 1}]},
        "int64Val": [i64::MIN], "tensorContent": "AAE="});
    let metadata = json!({"name": "m", "versions": ["1"], "custom": {"a": "b"},
        "inputs": [{"messagetype": "tensor", "schema": {"shape": [2]}}]});
    let cases = [
        (request(Seldon), json!({"meta": meta, "binData": "AP8="})),
        (request(Seldon), json!({"status": {"code": -1, "info": "i", "status": "FAILURE"}})),
        (request(Seldon), json!({"data": {"names": ["a"], "ndarray": [[1.0, "b", true]]}})),
        (request(Seldon), json!({"data": {"tensor": {"shape": [2], "values": [-0.5, 1.5]}}})),
        (request(Seldon), json!({"data": {"tftensor": tftensor}})),
        (Kind::request(Seldon, Step(Aggregate)), json!([text, {}])),
        (Kind::request(Seldon, Step(Feedback)), json!({"truth": text, "reward": 1.0})),
        (Kind::answer(Seldon, Metadata), metadata.clone()),
        (Kind::answer(Seldon, GraphMetadata), json!({"models": {"m": metadata}})),
        (
            request(V2),
            json!({"inputs": [], "outputs": [{"name": "y", "parameters": {"a": 1, "b": 0.5}}]}),
        ),
        (Kind::answer(V2, Metadata), json!({"inputs": [{"name": "x", "shape": [-1, 4]}]})),
    ];
    for (kind, message) in cases {
        assert_eq!(decode(kind, encode(kind, &message)).unwrap(), message);
    }
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let inputs = |datatype, data| json!({"inputs": [tensor(datatype, data)]});
    let cases = [
        (Seldon, json!({"data": {"ndarry": []}}), "data.ndarry: no such field; use names, "),
        (Seldon, json!({"data": {"tensor": {"values": [1, "x"]}}}), "values.1: expected a number"),
        (Seldon, json!({"binData": "?"}), "binData: expected base64"),
        (V2, inputs("INT32", json!([1.5])), "inputs.0.data.0: expected an integer"),
        (V2, inputs("FLOAT", json!([1])), "there is no datatype \"FLOAT\"; use one of BOOL"),
    ];
    for (protocol, message, wanted) in cases {
        let fault = to_protobuf(request(protocol), (&message).into()).unwrap_err();
        assert!(fault.code == 3 && fault.message.contains(wanted), "{fault}");
    }
}

#[test]
fn raw_contents_and_lists_must_be_sound() {
    let with_raw = |datatype, raw: &'static [u8]| {
        let typed = encode(request(V2), &json!({"inputs": [tensor(datatype, json!([]))]}));
        [&typed[..], &v2::RawInputs { last: Some(raw.into()) }.encode_to_vec()].concat()
    };
    let cases = [
        (with_raw("FP32", b"abc"), "3 raw bytes are no multiple of 4"),
        (with_raw("BYTES", b"\xff\xff\xff\xffa"), "the raw bytes end inside it"),
        (b"\x2a\0".repeat(70_000), "it has 70000 parts, and the limit is 65536"),
    ];
    for (message, wanted) in cases {
        let fault = decode(request(V2), message).unwrap_err();
        assert!(fault.message.contains(wanted), "{fault}");
    }
}

#[test]
fn bytes_that_are_not_text_follow_the_json() {
    let empty = encode(request(V2), &json!({"inputs": [tensor("BYTES", json!([]))]}));
    let raw = Bytes::from_static(b"\x01\0\0\0\xff");
    let sent = [&empty[..], &v2::RawInputs { last: Some(raw.clone()) }.encode_to_vec()].concat();
    let rest = to_json(request(V2), Payload::protobuf(sent)).unwrap();
    assert!(rest.bytes.ends_with(&raw));
    let typed = to_protobuf(request(V2), rest.clone()).unwrap();
    assert_eq!(to_json(request(V2), typed).unwrap().bytes, rest.bytes);

    let cut = Payload { bytes: rest.bytes.slice(..rest.bytes.len() - 1), ..rest };
    assert!(to_protobuf(request(V2), cut).unwrap_err().message.contains("past the end"));
}

#[test]
fn nan_and_infinities_stay_numbers() {
    let v2 = |field: &str, datatype: &str, data: &str| {
        format!(
            r#"{{"{field}":[{{"datatype":"{datatype}","name":"x","shape":[3],"data":[{data}]}}]}}"#
        )
    };
    let through_grpc = |kind, text: &str| {
        let message = to_protobuf(kind, Payload::json(text.to_owned())).unwrap();
        String::from_utf8(to_json(kind, message).unwrap().bytes.into()).unwrap()
    };
    for text in [
        r#"{"data":{"tensor":{"values":[NaN,Infinity,-Infinity]}}}"#,
        r#"{"data":{"ndarray":[[NaN,1.0],["NaN",-Infinity]]}}"#,
        r#"{"jsonData":{"NaN":[NaN,null,"Infinity"]}}"#,
    ] {
        assert_eq!(through_grpc(request(Seldon), text), text);
    }
    let standard = r#"null,"Infinity","-Infinity""#;
    for (kind, field) in [(request(V2), "inputs"), (Kind::answer(V2, Step(Predict)), "outputs")] {
        for datatype in ["FP16", "BF16", "FP32", "FP64"] {
            for data in [standard, "NaN,Infinity,-Infinity"] {
                let found = through_grpc(kind, &v2(field, datatype, data));
                assert!(found.contains(&format!("[{standard}]")), "{found}");
            }
        }
    }
    let list = to_protobuf(request(Seldon), Payload::json(r#"{"data":{"ndarray":[NaN]}}"#));
    assert!(list.unwrap().bytes.ends_with(&f64::NAN.to_le_bytes()));
}

#[test]
fn a_chain_keeps_parameters_and_binary_data() {
    let parameters = |name| json!({"content_type": name});
    let mut output = tensor("BYTES", json!([]));
    output["parameters"] = json!({"content_type": "base64", "headers": null});
    let answer = json!({"model_name": "m", "parameters": parameters("pd"), "outputs": [output]});
    let kind = Kind::answer(V2, Step(Predict));
    let mut answer = v2::Response::decode(encode(kind, &answer)).unwrap();
    answer.raw = vec![Bytes::from_static(b"\x01\0\0\0\xff")];
    let direct = Payload::protobuf(answer.encode_to_vec());
    let by_rest = to_protobuf(kind, to_json(kind, direct.clone()).unwrap()).unwrap();
    for sent in [direct, by_rest] {
        let next = chain(sent.bytes).unwrap();
        let json = decode(request(V2), next.bytes.clone()).unwrap();
        assert_eq!(json["parameters"], parameters("pd"));
        let expected = json!({"content_type": "base64", "binary_data_size": 5});
        assert_eq!(json["inputs"][0]["parameters"], expected);
        assert!(to_json(request(V2), next).unwrap().bytes.ends_with(&answer.raw[0]));
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        any::<i32>().prop_map(|n| (f64::from(n) + 0.1).into()),
        ".{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(".{0,4}", inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn any_tensor() -> impl Strategy<Value = Value> {
    fn of<S>(datatype: &'static str, element: S) -> BoxedStrategy<Value>
    where
        S: Strategy<Value: Into<Value>> + 'static,
    {
        vec(element, 0..6).prop_map(move |data| tensor(datatype, data.into())).boxed()
    }
    let eighths = || any::<i8>().prop_map(|n| f32::from(n) / 8.0);
    prop_oneof![
        of("BOOL", any::<bool>()),
        of("INT8", any::<i8>()),
        of("INT16", any::<i16>()),
        of("INT32", any::<i32>()),
        of("INT64", any::<i64>()),
        of("UINT8", any::<u8>()),
        of("UINT16", any::<u16>()),
        of("UINT32", any::<u32>()),
        of("UINT64", any::<u64>()),
        of("FP16", eighths()),
        of("BF16", eighths()),
        of("FP32", any::<f32>()),
        of("FP64", any::<f64>()),
        of("BYTES", ".{0,8}"),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn json_data_survives(data in any_json()) {
        let message = json!({"jsonData": [data]});
        prop_assert_eq!(decode(request(Seldon), encode(request(Seldon), &message))?, message);
    }

    #[test]
    fn tensors_survive_typed_and_raw(outputs in vec(any_tensor(), 1..4)) {
        let (kind, message) = (Kind::answer(V2, Step(Predict)), json!({"outputs": outputs}));
        let sent = encode(kind, &message);
        prop_assert_eq!(&decode(kind, sent.clone())?, &message);
        prop_assert_eq!(decode(kind, convert::with_raw_outputs(sent).unwrap())?, message);
    }

    #[test]
    fn damaged_bytes_are_read_or_blamed_on_the_caller(
        data in any_json(),
        tensor in any_tensor(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let messages = [(Seldon, json!({"jsonData": [data]})), (V2, json!({"inputs": [tensor]}))];
        for (protocol, message) in messages {
            let mut bytes = encode(request(protocol), &message).to_vec();
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            prop_assert!(decode(request(protocol), bytes).err().is_none_or(|fault| fault.code == 3));
        }
    }
}

/// Acts as its model's name says, or else returns what it was sent.
struct Echo;

impl Endpoint for Echo {
    async fn answer(&self, exchange: Exchange) -> Result<Answer, Fault> {
        match exchange.model.as_deref() {
            Some("slow") => std::future::pending().await,
            Some("down") => Err(Fault::unsent("100% kaputt\nä").in_unit("iris")),
            _ => Ok(Answer { headers: exchange.headers, payload: exchange.payload }),
        }
    }
}

/// The address of an `Echo` that takes messages of up to 100 bytes.
fn serve() -> String {
    let (listener, address) = crate::listen(([127, 0, 0, 1], 0).into()).unwrap();
    let front = Arc::new(Front::new(Some(100)));
    let service = service_fn(move |request| {
        let front = Arc::clone(&front);
        async move { Ok::<_, Fault>(with_trailers(front.respond(&Echo, request).await)) }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let builder = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(builder.serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    address.to_string()
}

fn exchange(protocol: Protocol, operation: Operation, model: &str, bytes: &[u8]) -> Exchange {
    let puid = ("seldon-puid".parse().unwrap(), HeaderValue::from_static("7"));
    let (model, payload) = (Some(model.to_owned()), Payload::protobuf(bytes.to_vec()));
    let headers = HeaderMap::from_iter([puid]);
    Exchange { protocol, operation, model, version: None, headers, payload }
}

#[tokio::test]
async fn bytes_and_metadata_pass_through_unread() {
    let client = Client::new(serve(), None);
    let sent = exchange(Seldon, Step(Predict), "m", &[0xff; 100]);
    let answer = client.answer(sent.clone()).await.unwrap();
    assert_eq!((answer.payload.bytes, answer.headers), (sent.payload.bytes, sent.headers));
}

#[tokio::test]
async fn failures_have_a_code_and_a_cause() {
    let address = serve();
    let roomy = Client::new(&address, None);
    let tight = Client::new(&address, Some(50));
    let cases = [
        (&roomy, exchange(V2, Step(Predict), "down", b""), 14, "unit iris: 100% kaputt\nä"),
        (&roomy, exchange(V2, Ready, "down", b""), 14, "is not ready"),
        (&roomy, exchange(V2, Step(Predict), "m", b"\x0a\x7f"), 3, "is malformed"),
        (&roomy, exchange(V2, Step(Feedback), "m", b""), 12, "no gRPC method for Feedback"),
        (&roomy, exchange(Seldon, Step(Predict), "m", &[0; 101]), 8, "limit of 100 bytes"),
        (&tight, exchange(Seldon, Step(Predict), "m", &[0; 51]), 8, "limit of 50 bytes"),
    ];
    for (client, exchange, code, wanted) in cases {
        let fault = client.answer(exchange).await.unwrap_err();
        assert!(fault.code == code && fault.message.contains(wanted), "{fault:?}");
        assert!(!fault.is_unsent);
    }
}

#[tokio::test]
async fn the_front_keeps_the_callers_deadline() {
    let slow = v2::Target { name: Some("slow".to_owned()), version: None }.encode_to_vec();
    let request = http::Request::post(format!("http://{}/seldon.protos.Model/Metadata", serve()))
        .header(wire::TIMEOUT, "20m")
        .body(Full::new(wire::frame(&[&slow])));
    let client = legacy::Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let response = client.request(request.unwrap()).await.unwrap();
    let fault = wire::read_status(response.headers()).unwrap().unwrap_err();
    assert!(fault.code == 4 && fault.message.contains("20ms"), "{fault}");
}

#[tokio::test]
async fn a_refused_connection_may_be_tried_elsewhere() {
    let bound = tokio::net::TcpSocket::new_v4().unwrap();
    bound.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let client = Client::new(bound.local_addr().unwrap().to_string(), None);
    let fault = client.answer(exchange(Seldon, Step(Predict), "m", b"")).await.unwrap_err();
    assert!(fault.is_unsent && fault.status == StatusCode::SERVICE_UNAVAILABLE, "{fault:?}");
}

#[test]
fn timeouts_are_read_in_every_unit() {
    let cases = [("1H", 3_600_000), ("2M", 120_000), ("3S", 3000), ("4m", 4), ("5000u", 5)];
    let parse = |text| wire::parse_timeout(&HeaderValue::from_static(text));
    for (text, millis) in cases.into_iter().chain([("6000000n", 6)]) {
        assert_eq!(parse(text), Some(Duration::from_millis(millis)));
    }
    assert_eq!(["", "m", "1", "-1S", "1s"].map(parse), [None; 5]);
}
