//! The elements of a V2 tensor in their three forms: typed fields, raw bytes and JSON.

use bytes::{Buf, Bytes};
use half::{bf16, f16};
use serde::ser::{SerializeSeq, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{Json, Mismatch, Result, each};
use crate::model::nonfinite;

/// Only the field that fits the datatype is used. 16-bit floats have none and must travel raw, so
/// they stand in `fp32` only on their way to or from that form.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Contents {
    #[prost(bool, repeated, tag = "1")]
    bools: Vec<bool>,
    #[prost(int32, repeated, tag = "2")]
    int: Vec<i32>,
    #[prost(int64, repeated, tag = "3")]
    int64: Vec<i64>,
    #[prost(uint32, repeated, tag = "4")]
    uint: Vec<u32>,
    #[prost(uint64, repeated, tag = "5")]
    uint64: Vec<u64>,
    #[prost(float, repeated, tag = "6")]
    fp32: Vec<f32>,
    #[prost(double, repeated, tag = "7")]
    fp64: Vec<f64>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    bytes: Vec<Bytes>,
}

impl Contents {
    pub(super) fn fits_json(&self) -> bool {
        self.bytes.iter().all(|element| str::from_utf8(element).is_ok())
    }
}

pub(super) fn needs_raw(datatype: &str) -> bool {
    matches!(datatype, "FP16" | "BF16")
}

/// Gives each datatype of a fixed width its field, and its conversions from and to raw bytes.
macro_rules! datatypes {
    ($($name:literal in $field:ident: $read:expr, $write:expr;)*) => {
        impl Contents {
            pub(super) fn from_raw(datatype: &str, raw: Bytes) -> Result<Self> {
                Ok(match datatype {
                    $($name => Self { $field: unpack(&raw, $read)?, ..Self::default() },)*
                    "BYTES" => Self { bytes: unpack_strings(raw)?, ..Self::default() },
                    _ => return Err(unknown(datatype)),
                })
            }

            pub(super) fn to_raw(&self, datatype: &str) -> Result<Bytes> {
                match datatype {
                    $($name => pack(&self.$field, $name, $write),)*
                    "BYTES" => Ok(pack_strings(&self.bytes)),
                    _ => Err(unknown(datatype)),
                }
            }

            /// The data may be flat or nested.
            pub(super) fn from_data(datatype: &str, data: Value) -> Result<Self> {
                let mut elements = Vec::new();
                flatten(data, &mut elements);
                Ok(match datatype {
                    $($name => Self { $field: each(elements, Json::from_json)?, ..Self::default() },)*
                    "BYTES" => Self { bytes: each(elements, from_text)?, ..Self::default() },
                    _ => return Err(unknown(datatype)),
                })
            }

            pub(super) fn into_data(self, datatype: &str) -> Result<Box<RawValue>> {
                match datatype {
                    $($name => list(self.$field, into_number),)*
                    "BYTES" => list(self.bytes, into_text),
                    _ => Err(unknown(datatype)),
                }
            }
        }

        fn unknown(datatype: &str) -> Mismatch {
            let known = concat!($($name, ", ",)* "BYTES");
            Mismatch::new(format!("there is no datatype \"{datatype:.40}\"; use one of {known}"))
        }
    };
}

datatypes! {
    "BOOL" in bools: |[byte]: [u8; 1]| byte != 0, |flag| Some([u8::from(flag)]);
    "INT8" in int: |b| i8::from_le_bytes(b).into(), |n| n.try_into().ok().map(i8::to_le_bytes);
    "INT16" in int: |b| i16::from_le_bytes(b).into(), |n| n.try_into().ok().map(i16::to_le_bytes);
    "INT32" in int: i32::from_le_bytes, |n| Some(n.to_le_bytes());
    "INT64" in int64: i64::from_le_bytes, |n| Some(n.to_le_bytes());
    "UINT8" in uint: |b| u8::from_le_bytes(b).into(), |n| n.try_into().ok().map(u8::to_le_bytes);
    "UINT16" in uint: |b| u16::from_le_bytes(b).into(), |n| n.try_into().ok().map(u16::to_le_bytes);
    "UINT32" in uint: u32::from_le_bytes, |n| Some(n.to_le_bytes());
    "UINT64" in uint64: u64::from_le_bytes, |n| Some(n.to_le_bytes());
    "FP16" in fp32: |b| f16::from_le_bytes(b).into(), |x| Some(f16::from_f32(x).to_le_bytes());
    "BF16" in fp32: |b| bf16::from_le_bytes(b).into(), |x| Some(bf16::from_f32(x).to_le_bytes());
    "FP32" in fp32: f32::from_le_bytes, |x| Some(x.to_le_bytes());
    "FP64" in fp64: f64::from_le_bytes, |x| Some(x.to_le_bytes());
}

fn unpack<const WIDTH: usize, T>(raw: &[u8], read: impl Fn([u8; WIDTH]) -> T) -> Result<Vec<T>> {
    match raw.as_chunks() {
        (elements, []) => Ok(elements.iter().copied().map(read).collect()),
        _ => Err(Mismatch::new(format!("{} raw bytes are no multiple of {WIDTH}", raw.len()))),
    }
}

fn pack<const WIDTH: usize, T: Copy>(
    elements: &[T],
    datatype: &str,
    write: impl Fn(T) -> Option<[u8; WIDTH]>,
) -> Result<Bytes> {
    let too_wide = || Mismatch::new(format!("out of range for {datatype}"));
    Ok(each(elements, |element| write(*element).ok_or_else(too_wide))?.into_flattened().into())
}

/// Each element follows its length, in four bytes.
fn unpack_strings(mut raw: Bytes) -> Result<Vec<Bytes>> {
    let mut elements = Vec::new();
    while !raw.is_empty() {
        match raw.try_get_u32_le() {
            Ok(length) if length as usize <= raw.len() => {
                elements.push(raw.split_to(length as usize));
            }
            _ => return Err(Mismatch::new("the raw bytes end inside it").at(elements.len())),
        }
    }
    Ok(elements)
}

fn pack_strings(elements: &[Bytes]) -> Bytes {
    let mut raw = Vec::new();
    for element in elements {
        raw.extend((element.len() as u32).to_le_bytes());
        raw.extend_from_slice(element);
    }
    raw.into()
}

/// Straight to text, since a tree of values would take 32 bytes for each byte of an image.
fn list<T>(elements: Vec<T>, convert: impl Fn(T) -> Result<Value>) -> Result<Box<RawValue>> {
    let mut text = serde_json::Serializer::new(Vec::new());
    let mut list = text.serialize_seq(None)?;
    each(elements, |element| Ok(list.serialize_element(&convert(element)?)?))?;
    list.end()?;
    Ok(serde_json::from_slice(&text.into_inner())?)
}

fn into_number(element: impl Json) -> Result<Value> {
    let value = element.into_json()?;
    Ok(value.as_str().and_then(nonfinite::marked).map_or(value, nonfinite::standard_value))
}

fn from_text(element: Value) -> Result<Bytes> {
    String::from_json(element).map(Bytes::from)
}

fn into_text(element: Bytes) -> Result<Value> {
    let binary = |_| Mismatch::new("JSON holds only UTF-8 text; send binary data as base64");
    str::from_utf8(&element).map(Value::from).map_err(binary)
}

fn flatten(data: Value, elements: &mut Vec<Value>) {
    match data {
        Value::Array(items) => items.into_iter().for_each(|item| flatten(item, elements)),
        element => elements.push(element),
    }
}
