//! Tells the status and the metadata of a graph and of its units.

use candor_api::model::{Protocol, UnitStep};
use futures::future::try_join_all;
use http::StatusCode;
use serde_json::{Map, Value, json};

use super::{Executor, Unit, Worker};
use crate::model::exchange::{Answer, Endpoint, Exchange, Fault, Operation, Payload};
use crate::model::message::read_answer;

impl<E: Endpoint> Unit<E> {
    /// Whether it and all below it accept calls.
    pub(super) async fn probe(&self) -> Result<(), Fault> {
        let probes = self.all().into_iter().map(|unit| async move {
            let Worker::Endpoint(endpoint) = &unit.worker else { return Ok(()) };
            let probed = endpoint.probe().await;
            probed.map_err(|fault| Fault { is_unsent: false, ..fault.in_unit(&unit.name) })
        });
        try_join_all(probes).await.map(drop)
    }

    /// The unit that reads the graph's input.
    fn entrance(&self) -> &Self {
        match self.children.first() {
            Some(child)
                if !self.does(UnitStep::Predict) && !self.does(UnitStep::TransformInput) =>
            {
                child.entrance()
            }
            _ => self,
        }
    }

    /// The unit that writes the graph's output.
    fn exit(&self) -> &Self {
        let writes = matches!(self.worker, Worker::Endpoint(_))
            && (self.does(UnitStep::Aggregate) || self.does(UnitStep::TransformOutput));
        self.children.first().filter(|_| !writes).map_or(self, Self::exit)
    }
}

impl<E: Endpoint> Executor<E> {
    /// The unit that a call names. The graph's own name leads to its entrance, as does that of a
    /// model inside the units.
    fn named(&self, exchange: &Exchange) -> Result<&Unit<E>, Fault> {
        let (name, units) = (exchange.model.as_deref().unwrap_or_default(), self.root.all());
        let unit = match units.iter().find(|unit| unit.name == name) {
            Some(unit) => unit,
            None if exchange.protocol != Protocol::Seldon || name.is_empty() || self.owns(name) => {
                self.root.entrance()
            }
            None => {
                let names: Vec<_> = units.iter().map(|unit| &*unit.name).collect();
                let text = format!("the graph has no unit {name}, only {}", names.join(", "));
                return Err(Fault::new(StatusCode::NOT_FOUND, text));
            }
        };
        if let Worker::Builtin(_) = unit.worker {
            self.check_name(unit, exchange)?;
        }
        Ok(unit)
    }

    pub(super) async fn status(&self, exchange: Exchange) -> Result<Answer, Fault> {
        let unit = self.named(&exchange)?;
        // Seldon's gRPC has no method for a status.
        let can_ask = !(self.graph.grpc_only && exchange.protocol == Protocol::Seldon);
        match &unit.worker {
            Worker::Endpoint(endpoint) if can_ask => self.hop(unit, endpoint, exchange, None).await,
            _ => unit.probe().await.map(|()| Payload::from(&json!({"ready": true})).into()),
        }
    }

    pub(super) async fn metadata(&self, exchange: Exchange) -> Result<Answer, Fault> {
        self.metadata_of(self.named(&exchange)?, exchange).await
    }

    async fn metadata_of(&self, unit: &Unit<E>, exchange: Exchange) -> Result<Answer, Fault> {
        match &unit.worker {
            Worker::Endpoint(endpoint) => self.hop(unit, endpoint, exchange, None).await,
            Worker::Builtin(_) => {
                let about = json!({"name": unit.name, "inputs": [], "outputs": []});
                Ok(Payload::from(&about).into())
            }
        }
    }

    pub(super) async fn graph_metadata(&self, exchange: Exchange) -> Result<Answer, Fault> {
        let (protocol, operation) = (self.graph.protocol, Operation::Metadata);
        let payload = Payload { bytes: Default::default(), ..exchange.payload };
        let question = &Exchange { protocol, operation, payload, ..exchange };
        let answers = self.root.all().into_iter().map(|unit| async move {
            let answer = self.metadata_of(unit, question.clone()).await?;
            let about = read_answer(protocol, operation, answer.payload);
            Ok::<_, Fault>((unit.name.clone(), about.map_err(|it| it.in_unit(&unit.name))?))
        });
        let models = Value::Object(Map::from_iter(try_join_all(answers).await?));
        let about = json!({
            "name": self.graph.predictor,
            "graphinputs": models[&self.root.entrance().name]["inputs"],
            "graphoutputs": models[&self.root.exit().name]["outputs"],
            "models": models,
        });
        Ok(Payload::from(&about).into())
    }
}
