//! The four units that need no container.

use std::collections::BTreeSet;

use candor_api::model::{Node, Protocol, Provider};
use http::StatusCode;
use serde_json::{Map, Value, json};

use super::exchange::Fault;
use super::nonfinite;

#[derive(Clone, Copy, Debug)]
pub(super) enum Builtin {
    /// With the chance of the first child.
    RandomAbTest(f64),
    SimpleRouter,
    AverageCombiner,
    SimpleModel,
}

impl Builtin {
    pub(super) fn of(node: &Node) -> Result<Option<Self>, String> {
        Ok(Some(match node.provider {
            Provider::Container | Provider::Server(_) => return Ok(None),
            Provider::SimpleRouter => Self::SimpleRouter,
            Provider::AverageCombiner => Self::AverageCombiner,
            Provider::SimpleModel => Self::SimpleModel,
            Provider::RandomAbTest => {
                let given = node.parameters.get("ratioA").unwrap_or(&Value::Null);
                let ratio = match given {
                    Value::Null => Some(0.5),
                    Value::String(text) => text.trim().parse().ok(),
                    _ => given.as_f64(),
                };
                Self::RandomAbTest(ratio.filter(|it| (0.0..=1.0).contains(it)).ok_or(format!(
                    "the ratioA of unit {} is {given}; write a number from 0 to 1",
                    node.name
                ))?)
            }
        }))
    }

    /// The child that it chooses, if it is a router.
    pub(super) fn route(self) -> Option<i64> {
        match self {
            Self::RandomAbTest(ratio) => Some((fastrand::f64() >= ratio).into()),
            Self::SimpleRouter => Some(0),
            Self::AverageCombiner | Self::SimpleModel => None,
        }
    }
}

pub(super) fn simple_prediction(protocol: Protocol, unit: &str) -> Value {
    let values = [0.1, 0.9, 0.5];
    match protocol {
        Protocol::Seldon => json!({"meta": {}, "data": {
            "names": ["class0", "class1", "class2"],
            "tensor": {"shape": [1, 3], "values": values},
        }}),
        Protocol::V2 => json!({"model_name": unit, "outputs": [
            {"name": "predict", "datatype": "FP64", "shape": [1, 3], "data": values},
        ]}),
        Protocol::Tensorflow => json!({"predictions": [values]}),
    }
}

/// The first answer, with each of its numbers replaced by the mean over all answers.
pub(super) fn average(protocol: Protocol, mut answers: Vec<Value>) -> Result<Value, Fault> {
    let unfit = |text| Fault::new(StatusCode::BAD_GATEWAY, format!("cannot average: {text}"));
    if let Some(index) = reordered(protocol, &answers) {
        return Err(unfit(format!("child {index} has the names of child 0 in another order")));
    }
    let count = answers.len() as f64;
    let mut tensors = answers.iter_mut().enumerate().map(|(index, answer)| {
        numbers(protocol, answer)
            .ok_or_else(|| unfit(format!("the answer of child {index} is not an array of numbers")))
    });
    let (shape, mut sums) = tensors.next().ok_or_else(|| unfit("no child answered".into()))??;
    let mut totals: Vec<f64> = sums.iter().filter_map(|it| nonfinite::lenient_number(it)).collect();
    for (index, tensor) in (1..).zip(tensors) {
        let (its_shape, numbers) = tensor?;
        if its_shape != shape || numbers.len() != totals.len() {
            return Err(unfit(format!("child 0 has the shape {shape}, child {index} {its_shape}")));
        }
        let numbers = numbers.iter().filter_map(|it| nonfinite::lenient_number(it));
        totals.iter_mut().zip(numbers).for_each(|(total, number)| *total += number);
    }
    let write = if protocol == Protocol::V2 { nonfinite::standard_value } else { nonfinite::value };
    sums.iter_mut().zip(totals).for_each(|(place, total)| **place = write(total / count));
    let merged = ["tags", "requestPath"].map(|field| (field, merge_meta(&answers, field)));
    let mut mean = answers.swap_remove(0);
    for (field, entries) in merged {
        if protocol == Protocol::Seldon && !entries.is_empty() {
            if !mean["meta"].is_object() {
                mean["meta"] = json!({});
            }
            mean["meta"][field] = entries.into();
        }
    }
    // A mean of integers is not one.
    for output in mean.get_mut("outputs").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(datatype) = output.get_mut("datatype").filter(|it| **it != "FP32") {
            *datatype = "FP64".into();
        }
    }
    Ok(mean)
}

/// The first child whose columns or outputs would be added to others of a different name.
fn reordered(protocol: Protocol, answers: &[Value]) -> Option<usize> {
    let place = if protocol == Protocol::V2 { "/outputs" } else { "/data/names" };
    let mut lists = answers.iter().map(|answer| {
        let items = answer.pointer(place).and_then(Value::as_array).into_iter().flatten();
        items.filter_map(|item| item.get("name").unwrap_or(item).as_str()).collect::<Vec<_>>()
    });
    let first = lists.next()?;
    let known = BTreeSet::from_iter(&first);
    let index = lists.position(|names| names != first && BTreeSet::from_iter(&names) == known)?;
    Some(index + 1)
}

/// A later child wins a key, as it does in a Python combiner.
fn merge_meta(answers: &[Value], field: &str) -> Map<String, Value> {
    answers
        .iter()
        .filter_map(|answer| answer["meta"][field].as_object())
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// The shape of an answer, and its numbers in order.
fn numbers(protocol: Protocol, answer: &mut Value) -> Option<(Value, Vec<&mut Value>)> {
    let mut found = Vec::new();
    let shape = match protocol {
        Protocol::V2 => {
            let outputs = answer.get_mut("outputs")?.as_array_mut()?.iter_mut().map(|output| {
                let shape = output.get("shape")?.clone();
                let is_text = output["datatype"] == "BYTES";
                let read = if is_text { nonfinite::number } else { nonfinite::lenient_number };
                flatten(output.get_mut("data")?, read, &mut found).map(|_| shape)
            });
            outputs.collect::<Option<Value>>()?
        }
        Protocol::Tensorflow => {
            flatten(answer.get_mut("predictions")?, nonfinite::number, &mut found)?.into()
        }
        Protocol::Seldon => match answer.pointer("/data/tensor/shape").cloned() {
            Some(shape) => {
                let values = answer.pointer_mut("/data/tensor/values")?;
                flatten(values, nonfinite::lenient_number, &mut found).map(|_| shape)?
            }
            None => {
                flatten(answer.pointer_mut("/data/ndarray")?, nonfinite::number, &mut found)?.into()
            }
        },
    };
    Some((shape, found))
}

/// Gives the shape of nested arrays, unless they are ragged or hold anything but numbers.
fn flatten<'a>(
    value: &'a mut Value,
    read: fn(&Value) -> Option<f64>,
    found: &mut Vec<&'a mut Value>,
) -> Option<Vec<usize>> {
    if read(value).is_some() {
        found.push(value);
        return Some(Vec::new());
    }
    let items = value.as_array_mut()?;
    let (length, mut inner) = (items.len(), None);
    for item in items {
        let shape = flatten(item, read, found)?;
        if *inner.get_or_insert_with(|| shape.clone()) != shape {
            return None;
        }
    }
    Some(std::iter::once(length).chain(inner.into_iter().flatten()).collect())
}
