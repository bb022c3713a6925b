//! The messages of the package `inference`: the Open Inference Protocol, or V2.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{self, Json, Mismatch, Result, each, message};
use super::tensor::{Contents, needs_raw};
use crate::model::nonfinite;

type Parameters = BTreeMap<String, Parameter>;

/// In REST, a tensor with this parameter has no `data`: that many raw bytes follow the JSON.
const BINARY_SIZE: &str = "binary_data_size";

message!(open Request {
    #[prost(string, tag = "3")] id: String = "id",
    #[prost(btree_map = "string, message", tag = "4")] parameters: Parameters = "parameters",
    #[prost(message, repeated, tag = "5")] inputs: Vec<Tensor> = "inputs",
    #[prost(message, repeated, tag = "6")] outputs: Vec<WantedOutput> = "outputs",
    #[prost(bytes = "bytes", repeated, tag = "7")] raw: Vec<Bytes> = "raw_input_contents",
});

message!(open WantedOutput {
    #[prost(string, tag = "1")] name: String = "name",
    #[prost(btree_map = "string, message", tag = "2")] parameters: Parameters = "parameters",
});

message!(open Response {
    #[prost(string, tag = "1")] model_name: String = "model_name",
    #[prost(string, tag = "2")] model_version: String = "model_version",
    #[prost(string, tag = "3")] id: String = "id",
    #[prost(btree_map = "string, message", tag = "4")] parameters: Parameters = "parameters",
    #[prost(message, repeated, tag = "5")] outputs: Vec<Tensor> = "outputs",
    #[prost(bytes = "bytes", repeated, tag = "6")] raw: Vec<Bytes> = "raw_output_contents",
});

message!(open ServerMetadata {
    #[prost(string, tag = "1")] name: String = "name",
    #[prost(string, tag = "2")] version: String = "version",
    #[prost(string, repeated, tag = "3")] extensions: Vec<String> = "extensions",
});

message!(open Metadata {
    #[prost(string, tag = "1")] name: String = "name",
    #[prost(string, repeated, tag = "2")] versions: Vec<String> = "versions",
    #[prost(string, tag = "3")] platform: String = "platform",
    #[prost(message, repeated, tag = "4")] inputs: Vec<TensorMetadata> = "inputs",
    #[prost(message, repeated, tag = "5")] outputs: Vec<TensorMetadata> = "outputs",
});

message!(open TensorMetadata {
    #[prost(string, tag = "1")] name: String = "name",
    #[prost(string, tag = "2")] datatype: String = "datatype",
    #[prost(int64, repeated, tag = "3")] shape: Vec<i64> = "shape",
    #[prost(btree_map = "string, message", tag = "4")] parameters: Parameters = "parameters",
});

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Tensor {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    datatype: String,
    #[prost(int64, repeated, tag = "3")]
    shape: Vec<i64>,
    #[prost(btree_map = "string, message", tag = "4")]
    parameters: Parameters,
    #[prost(message, tag = "5")]
    contents: Option<Contents>,
}

/// An object with one more field, if there is one.
#[derive(Serialize)]
struct Extended<T> {
    #[serde(flatten)]
    object: Value,
    #[serde(flatten)]
    field: BTreeMap<&'static str, T>,
}

impl Tensor {
    fn with_data(mut self) -> Result<Extended<Box<RawValue>>> {
        let mut field = BTreeMap::new();
        if !self.parameters.contains_key(BINARY_SIZE) {
            let data = self.contents.take().unwrap_or_default().into_data(&self.datatype);
            field.insert("data", data.map_err(|error| error.at("data"))?);
        }
        Ok(Extended { object: self.into_json()?, field })
    }
}

impl Json for Tensor {
    /// Leaves the elements to `with_data`.
    fn into_json(self) -> Result<Value> {
        let mut tensor =
            serde_json::json!({"name": self.name, "datatype": self.datatype, "shape": self.shape});
        if !self.parameters.is_empty() {
            tensor["parameters"] = self.parameters.into_json()?;
        }
        Ok(tensor)
    }

    fn from_json(value: Value) -> Result<Self> {
        let mut object = json::object(value)?;
        let data = object.remove("data");
        let TensorMetadata { name, datatype, shape, parameters } = Json::from_json(object.into())?;
        let contents = match data {
            Some(data) => Some(Contents::from_data(&datatype, data).map_err(|e| e.at("data"))?),
            None if parameters.contains_key(BINARY_SIZE) => None,
            None => return Err(Mismatch::new("it has no data")),
        };
        Ok(Self { name, datatype, shape, parameters, contents })
    }
}

/// One unit's answer is the next one's request.
impl From<Response> for Request {
    fn from(Response { id, parameters, outputs, raw, .. }: Response) -> Self {
        Self { id, parameters, inputs: outputs, outputs: Vec::new(), raw }
    }
}

/// A message whose tensors are either all typed or all raw.
pub(super) trait Tensors: Json {
    /// The field that lists them.
    const FIELD: &str;

    fn parts(&mut self) -> (&mut Vec<Tensor>, &mut Vec<Bytes>);

    fn parameters(&mut self) -> &mut Parameters;

    fn typed(mut self) -> Result<Self> {
        let (tensors, raw) = self.parts();
        if !raw.is_empty() && raw.len() != tensors.len() {
            let counts = format!("{} tensors have {} raw contents", tensors.len(), raw.len());
            return Err(Mismatch::new(counts).at(Self::FIELD));
        }
        let unpacked = each(tensors.iter_mut().zip(raw.drain(..)), |(tensor, raw)| {
            tensor.contents = Some(Contents::from_raw(&tensor.datatype, raw)?);
            Ok(())
        });
        unpacked.map(|_| self).map_err(|error| error.at(Self::FIELD))
    }

    /// Moves the tensors that JSON cannot hold into the bytes that follow it.
    fn detach_binary(&mut self) -> Result<Vec<u8>> {
        let mut binary = Vec::new();
        for tensor in self.parts().0 {
            tensor.parameters.remove(BINARY_SIZE);
            if let Some(contents) = tensor.contents.take_if(|contents| !contents.fits_json()) {
                let raw = contents.to_raw(&tensor.datatype)?;
                tensor.parameters.insert(BINARY_SIZE.into(), Json::from_json(raw.len().into())?);
                binary.extend_from_slice(&raw);
            }
        }
        Ok(binary)
    }

    /// The JSON of a typed message.
    fn into_text(mut self) -> Result<String> {
        let tensors = each(std::mem::take(self.parts().0), Tensor::with_data);
        let field = [(Self::FIELD, tensors.map_err(|error| error.at(Self::FIELD))?)].into();
        let text = serde_json::to_string(&Extended { object: self.into_json()?, field })?;
        Ok(nonfinite::restore(text))
    }

    fn raw(mut self) -> Result<Self> {
        let (tensors, raw) = self.parts();
        if raw.is_empty() {
            let pack = |tensor: &mut Tensor| {
                tensor.contents.take().unwrap_or_default().to_raw(&tensor.datatype)
            };
            *raw = each(tensors, pack).map_err(|error| error.at(Self::FIELD))?;
        }
        Ok(self)
    }

    /// Completes a message from REST with the bytes that followed its JSON. It comes out typed,
    /// which every server reads, unless a datatype rules that out.
    fn sendable(mut self, mut binary: Bytes) -> Result<Self> {
        // REST servers write null for a parameter that is not set, and gRPC ones cannot read that.
        let is_set = |_: &String, parameter: &mut Parameter| parameter.choice.is_some();
        self.parameters().retain(is_set);
        let attach = |tensor: &mut Tensor| {
            tensor.parameters.retain(is_set);
            let Some(size) = tensor.parameters.remove(BINARY_SIZE) else { return Ok(()) };
            let size = u32::from_json(size.into_json()?)? as usize;
            if size > binary.len() {
                return Err(Mismatch::new(format!("{BINARY_SIZE} runs past the end of the body")));
            }
            tensor.contents = Some(Contents::from_raw(&tensor.datatype, binary.split_to(size))?);
            Ok(())
        };
        each(self.parts().0, attach).map_err(|error| error.at(Self::FIELD))?;
        let must_be_raw = self.parts().0.iter().any(|tensor| needs_raw(&tensor.datatype));
        if must_be_raw { self.raw() } else { Ok(self) }
    }
}

impl Tensors for Request {
    const FIELD: &str = "inputs";

    fn parts(&mut self) -> (&mut Vec<Tensor>, &mut Vec<Bytes>) {
        (&mut self.inputs, &mut self.raw)
    }

    fn parameters(&mut self) -> &mut Parameters {
        &mut self.parameters
    }
}

impl Tensors for Response {
    const FIELD: &str = "outputs";

    fn parts(&mut self) -> (&mut Vec<Tensor>, &mut Vec<Bytes>) {
        (&mut self.outputs, &mut self.raw)
    }

    fn parameters(&mut self) -> &mut Parameters {
        &mut self.parameters
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Parameter {
    #[prost(oneof = "Choice", tags = "1, 2, 3, 4, 5")]
    choice: Option<Choice>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Choice {
    #[prost(bool, tag = "1")]
    Bool(bool),
    #[prost(int64, tag = "2")]
    Signed(i64),
    #[prost(string, tag = "3")]
    Text(String),
    #[prost(double, tag = "4")]
    Double(f64),
    #[prost(uint64, tag = "5")]
    Unsigned(u64),
}

impl Json for Parameter {
    fn into_json(self) -> Result<Value> {
        match self.choice {
            None => Ok(Value::Null),
            Some(Choice::Bool(flag)) => flag.into_json(),
            Some(Choice::Signed(number)) => number.into_json(),
            Some(Choice::Text(text)) => text.into_json(),
            Some(Choice::Double(number)) => number.into_json(),
            Some(Choice::Unsigned(number)) => number.into_json(),
        }
    }

    fn from_json(value: Value) -> Result<Self> {
        let choice = match value {
            Value::Null => None,
            Value::Bool(flag) => Some(Choice::Bool(flag)),
            Value::String(text) => {
                Some(nonfinite::marked(&text).map_or(Choice::Text(text), Choice::Double))
            }
            Value::Number(number) => (number.as_i64().map(Choice::Signed))
                .or(number.as_u64().map(Choice::Unsigned))
                .or(number.as_f64().map(Choice::Double)),
            // The protocol has only scalars, but REST servers put more here.
            nested => Some(Choice::Text(nonfinite::restore(nested.to_string()))),
        };
        Ok(Self { choice })
    }
}

/// The fields with which every request about one model begins, in either protocol.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Target {
    #[prost(string, optional, tag = "1")]
    pub(super) name: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub(super) version: Option<String>,
}

/// Counts the tensors of a request or a response, without allocating for them.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct TensorCount {
    #[prost(message, repeated, tag = "5")]
    pub(super) tensors: Vec<()>,
}

/// Tells whether a request is raw, without reading its tensors.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct RawInputs {
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub(super) last: Option<Bytes>,
}
