//! Which of V2's model names and versions a model of our own answers to.

use std::collections::BTreeSet;
use std::sync::Arc;

use candor_api::model::Protocol;
use http::StatusCode;
use serde_json::Value;

use super::exchange::{Answer, Endpoint, Exchange, Fault, Operation, Payload};
use super::message::read_answer;

/// The version that Seldon gives MLServer's models.
pub(super) const VERSION: &str = "v1";

/// A model that refuses calls which are meant for another.
pub(crate) struct Named<E> {
    model: Arc<E>,
    /// Those of its unit, its predictor and its SeldonDeployment.
    names: Vec<String>,
}

impl<E: Endpoint> Named<E> {
    pub(crate) fn new(model: Arc<E>, names: Vec<String>) -> Self {
        Self { model, names }
    }

    /// The model's metadata may give it another name, and more versions.
    fn check(&self, call: &Exchange, metadata: &Value) -> Result<(), Fault> {
        let Some(name) = &call.model else { return Ok(()) };
        let names = self.names.iter().map(String::as_str).chain(metadata["name"].as_str());
        if names.clone().all(|known| known != name) {
            return Err(absent("model", name, names));
        }
        let listed = metadata["versions"].as_array().into_iter().flatten();
        let versions = listed.filter_map(Value::as_str).chain([VERSION]);
        match &call.version {
            Some(version) if versions.clone().all(|known| known != version) => {
                Err(absent("version", version, versions))
            }
            _ => Ok(()),
        }
    }

    async fn metadata(&self, call: &Exchange) -> Result<Value, Fault> {
        let (operation, payload) = (Operation::Metadata, Payload::default());
        let question = Exchange { operation, payload, model: None, version: None, ..call.clone() };
        read_answer(call.protocol, operation, self.model.answer(question).await?.payload)
    }
}

pub(super) fn absent<'a>(what: &str, asked: &str, known: impl Iterator<Item = &'a str>) -> Fault {
    let known = Vec::from_iter(BTreeSet::from_iter(known)).join(", ");
    Fault::new(StatusCode::NOT_FOUND, format!("there is no {what} {asked:.80}; use one of {known}"))
}

impl<E: Endpoint> Endpoint for Named<E> {
    async fn answer(&self, exchange: Exchange) -> Result<Answer, Fault> {
        // The usual call names the unit, and needs no metadata.
        if exchange.protocol == Protocol::V2 && self.check(&exchange, &Value::Null).is_err() {
            self.check(&exchange, &Box::pin(self.metadata(&exchange)).await?)?;
        }
        self.model.answer(exchange).await
    }

    async fn probe(&self) -> Result<(), Fault> {
        self.model.probe().await
    }
}
