//! The messages of the package `seldon.protos`, with those that it takes from Google's and
//! TensorFlow's. The members of a `oneof` are optional fields, which is the same on the wire.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::Value;

use super::json::{Json, Mismatch, Names, Result, each, message, whole};
use crate::model::nonfinite;

message!(closed Message {
    #[prost(message, tag = "1")] status: Option<Status> = "status",
    #[prost(message, tag = "2")] meta: Option<Meta> = "meta",
    #[prost(message, tag = "3")] data: Option<Data> = "data",
    #[prost(bytes = "bytes", optional, tag = "4")] bin_data: Option<Bytes> = "binData",
    #[prost(string, optional, tag = "5")] str_data: Option<String> = "strData",
    #[prost(message, tag = "6")] json_data: Option<Dynamic> = "jsonData",
    #[prost(message, tag = "7")] custom_data: Option<Any> = "customData",
});

message!(closed MessageList {
    #[prost(message, repeated, tag = "1")] messages: Vec<Message> = "seldonMessages",
});

message!(closed Feedback {
    #[prost(message, tag = "1")] request: Option<Message> = "request",
    #[prost(message, tag = "2")] response: Option<Message> = "response",
    #[prost(float, tag = "3")] reward: f32 = "reward",
    #[prost(message, tag = "4")] truth: Option<Message> = "truth",
});

const OUTCOMES: Names = &["SUCCESS", "FAILURE"];

message!(closed Status {
    #[prost(int32, tag = "1")] code: i32 = "code",
    #[prost(string, tag = "2")] info: String = "info",
    #[prost(string, tag = "3")] reason: String = "reason",
    #[prost(int32, tag = "4")] status: i32 = "status" in OUTCOMES,
});

message!(closed Meta {
    #[prost(string, tag = "1")] puid: String = "puid",
    #[prost(btree_map = "string, message", tag = "2")] tags: BTreeMap<String, Dynamic> = "tags",
    #[prost(btree_map = "string, int32", tag = "3")] routing: BTreeMap<String, i32> = "routing",
    #[prost(btree_map = "string, string", tag = "4")] path: Labels = "requestPath",
    #[prost(message, repeated, tag = "5")] metrics: Vec<Metric> = "metrics",
});

type Labels = BTreeMap<String, String>;

const METRIC_TYPES: Names = &["COUNTER", "GAUGE", "TIMER"];

message!(closed Metric {
    #[prost(string, tag = "1")] key: String = "key",
    #[prost(int32, tag = "2")] kind: i32 = "type" in METRIC_TYPES,
    #[prost(float, tag = "3")] value: f32 = "value",
    #[prost(btree_map = "string, string", tag = "4")] tags: Labels = "tags",
});

message!(closed Data {
    #[prost(string, repeated, tag = "1")] names: Vec<String> = "names",
    #[prost(message, tag = "2")] tensor: Option<Tensor> = "tensor",
    #[prost(message, tag = "3")] ndarray: Option<List> = "ndarray",
    #[prost(message, tag = "4")] tftensor: Option<TfTensor> = "tftensor",
});

message!(closed Tensor {
    #[prost(int32, repeated, tag = "1")] shape: Vec<i32> = "shape",
    #[prost(double, repeated, tag = "2")] values: Vec<f64> = "values",
});

#[rustfmt::skip]
const TF_TYPES: Names = &[
    "DT_INVALID", "DT_FLOAT", "DT_DOUBLE", "DT_INT32", "DT_UINT8", "DT_INT16", "DT_INT8",
    "DT_STRING", "DT_COMPLEX64", "DT_INT64", "DT_BOOL", "DT_QINT8", "DT_QUINT8", "DT_QINT32",
    "DT_BFLOAT16", "DT_QINT16", "DT_QUINT16", "DT_UINT16", "DT_COMPLEX128", "DT_HALF",
    "DT_RESOURCE", "DT_VARIANT", "DT_UINT32", "DT_UINT64",
];

message!(closed TfTensor {
    #[prost(int32, tag = "1")] dtype: i32 = "dtype" in TF_TYPES,
    #[prost(message, tag = "2")] tensor_shape: Option<TfShape> = "tensorShape",
    #[prost(int32, tag = "3")] version_number: i32 = "versionNumber",
    #[prost(bytes = "bytes", tag = "4")] tensor_content: Bytes = "tensorContent",
    #[prost(float, repeated, tag = "5")] float_val: Vec<f32> = "floatVal",
    #[prost(double, repeated, tag = "6")] double_val: Vec<f64> = "doubleVal",
    #[prost(int32, repeated, tag = "7")] int_val: Vec<i32> = "intVal",
    #[prost(bytes = "bytes", repeated, tag = "8")] string_val: Vec<Bytes> = "stringVal",
    #[prost(float, repeated, tag = "9")] scomplex_val: Vec<f32> = "scomplexVal",
    #[prost(int64, repeated, tag = "10")] int64_val: Vec<i64> = "int64Val",
    #[prost(bool, repeated, tag = "11")] bool_val: Vec<bool> = "boolVal",
    #[prost(double, repeated, tag = "12")] dcomplex_val: Vec<f64> = "dcomplexVal",
    #[prost(int32, repeated, tag = "13")] half_val: Vec<i32> = "halfVal",
    #[prost(uint32, repeated, tag = "16")] uint32_val: Vec<u32> = "uint32Val",
    #[prost(uint64, repeated, tag = "17")] uint64_val: Vec<u64> = "uint64Val",
});

message!(closed TfShape {
    #[prost(message, repeated, tag = "2")] dim: Vec<TfDimension> = "dim",
    #[prost(bool, tag = "3")] unknown_rank: bool = "unknownRank",
});

message!(closed TfDimension {
    #[prost(int64, tag = "1")] size: i64 = "size",
    #[prost(string, tag = "2")] name: String = "name",
});

message!(open GraphMetadata {
    #[prost(string, tag = "1")] name: String = "name",
    #[prost(btree_map = "string, message", tag = "2")] models: BTreeMap<String, Metadata> = "models",
    #[prost(message, repeated, tag = "3")] inputs: Vec<MessageMetadata> = "graphinputs",
    #[prost(message, repeated, tag = "4")] outputs: Vec<MessageMetadata> = "graphoutputs",
});

message!(open Metadata {
    #[prost(string, tag = "1")] name: String = "name",
    #[prost(string, repeated, tag = "2")] versions: Vec<String> = "versions",
    #[prost(string, tag = "3")] platform: String = "platform",
    #[prost(message, repeated, tag = "4")] inputs: Vec<MessageMetadata> = "inputs",
    #[prost(message, repeated, tag = "5")] outputs: Vec<MessageMetadata> = "outputs",
    #[prost(btree_map = "string, string", tag = "6")] custom: Labels = "custom",
});

message!(open MessageMetadata {
    #[prost(string, tag = "1")] messagetype: String = "messagetype",
    #[prost(message, tag = "2")] schema: Option<Dynamic> = "schema",
    #[prost(string, tag = "3")] name: String = "name",
    #[prost(string, tag = "4")] datatype: String = "datatype",
    #[prost(int64, repeated, tag = "5")] shape: Vec<i64> = "shape",
});

/// A message of the user's own type.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

const OPAQUE: &str = "only its owner can convert this type; use one transport from end to end";

impl Json for Any {
    fn into_json(self) -> Result<Value> {
        Err(Mismatch::new(OPAQUE))
    }

    fn from_json(_: Value) -> Result<Self> {
        Err(Mismatch::new(OPAQUE))
    }
}

/// `google.protobuf.Value`: any JSON, in which every number is a double.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Dynamic {
    #[prost(oneof = "Variant", tags = "1, 2, 3, 4, 5, 6")]
    variant: Option<Variant>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Variant {
    #[prost(int32, tag = "1")]
    Null(i32),
    #[prost(double, tag = "2")]
    Number(f64),
    #[prost(string, tag = "3")]
    Text(String),
    #[prost(bool, tag = "4")]
    Bool(bool),
    #[prost(message, tag = "5")]
    Object(Object),
    #[prost(message, tag = "6")]
    List(List),
}

#[derive(Clone, PartialEq, prost::Message)]
struct Object {
    #[prost(btree_map = "string, message", tag = "1")]
    fields: BTreeMap<String, Dynamic>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct List {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Dynamic>,
}

impl Json for Dynamic {
    fn into_json(self) -> Result<Value> {
        match self.variant {
            None | Some(Variant::Null(_)) => Ok(Value::Null),
            Some(Variant::Number(number)) => {
                whole(number).map_or_else(|| number.into_json(), i64::into_json)
            }
            Some(Variant::Text(text)) => Ok(text.into()),
            Some(Variant::Bool(flag)) => Ok(flag.into()),
            Some(Variant::Object(object)) => object.fields.into_json(),
            Some(Variant::List(list)) => list.values.into_json(),
        }
    }

    fn from_json(value: Value) -> Result<Self> {
        let variant = match value {
            Value::Null => Variant::Null(0),
            Value::Bool(flag) => Variant::Bool(flag),
            Value::String(text) => {
                nonfinite::marked(&text).map_or(Variant::Text(text), Variant::Number)
            }
            Value::Number(_) => Variant::Number(Json::from_json(value)?),
            Value::Array(_) => Variant::List(Json::from_json(value)?),
            Value::Object(_) => Variant::Object(Object { fields: Json::from_json(value)? }),
        };
        Ok(Self { variant: Some(variant) })
    }
}

/// An `ndarray`. Its numbers stay floats, so a model gets the dtype that gRPC would give it.
impl Json for List {
    fn into_json(self) -> Result<Value> {
        let element = |element: Dynamic| match element.variant {
            Some(Variant::Number(number)) => number.into_json(),
            Some(Variant::List(row)) => row.into_json(),
            _ => element.into_json(),
        };
        each(self.values, element).map(Value::Array)
    }

    fn from_json(value: Value) -> Result<Self> {
        Json::from_json(value).map(|values| Self { values })
    }
}
