//! The gRPC methods, and what each asks of a model.

use candor_api::model::Protocol::{self, Seldon, V2};
use candor_api::model::UnitStep::{
    Aggregate, Feedback, Predict, Route, TransformInput, TransformOutput,
};
use http::StatusCode;

use crate::model::exchange::Fault;
use crate::model::exchange::Operation::{
    self, GraphMetadata, Metadata, Ready, ServerLive, ServerMetadata, ServerReady, Step,
};

/// The first match wins, in either direction.
const METHODS: [(&str, Protocol, Operation); 26] = [
    ("/seldon.protos.Model/Predict", Seldon, Step(Predict)),
    ("/seldon.protos.Model/SendFeedback", Seldon, Step(Feedback)),
    ("/seldon.protos.Model/Metadata", Seldon, Metadata),
    ("/seldon.protos.Router/Route", Seldon, Step(Route)),
    ("/seldon.protos.Router/SendFeedback", Seldon, Step(Feedback)),
    ("/seldon.protos.Transformer/TransformInput", Seldon, Step(TransformInput)),
    ("/seldon.protos.OutputTransformer/TransformOutput", Seldon, Step(TransformOutput)),
    ("/seldon.protos.Combiner/Aggregate", Seldon, Step(Aggregate)),
    ("/seldon.protos.Generic/TransformInput", Seldon, Step(TransformInput)),
    ("/seldon.protos.Generic/TransformOutput", Seldon, Step(TransformOutput)),
    ("/seldon.protos.Generic/Route", Seldon, Step(Route)),
    ("/seldon.protos.Generic/Aggregate", Seldon, Step(Aggregate)),
    ("/seldon.protos.Generic/SendFeedback", Seldon, Step(Feedback)),
    ("/seldon.protos.Seldon/Predict", Seldon, Step(Predict)),
    ("/seldon.protos.Seldon/SendFeedback", Seldon, Step(Feedback)),
    ("/seldon.protos.Seldon/ModelMetadata", Seldon, Metadata),
    ("/seldon.protos.Seldon/GraphMetadata", Seldon, GraphMetadata),
    (INFER, V2, Step(Predict)),
    (INFER, V2, Step(TransformInput)),
    (INFER, V2, Step(TransformOutput)),
    (INFER, V2, Step(Route)),
    ("/inference.GRPCInferenceService/ModelMetadata", V2, Metadata),
    ("/inference.GRPCInferenceService/ModelReady", V2, Ready),
    ("/inference.GRPCInferenceService/ServerMetadata", V2, ServerMetadata),
    ("/inference.GRPCInferenceService/ServerLive", V2, ServerLive),
    ("/inference.GRPCInferenceService/ServerReady", V2, ServerReady),
];
const INFER: &str = "/inference.GRPCInferenceService/ModelInfer";

pub(super) fn at(path: &str) -> Result<(Protocol, Operation), Fault> {
    let method = METHODS.iter().find(|method| method.0 == path);
    method.map(|method| (method.1, method.2)).ok_or_else(|| {
        let served = "the unary methods of seldon.protos and inference.GRPCInferenceService";
        Fault::new(StatusCode::NOT_IMPLEMENTED, format!("no method {path:.200}; use {served}"))
    })
}

pub(super) fn path(protocol: Protocol, operation: Operation) -> Result<&'static str, Fault> {
    let method = METHODS.iter().find(|method| (method.1, method.2) == (protocol, operation));
    method.map(|method| method.0).ok_or_else(|| missing(protocol, operation))
}

pub(super) fn missing(protocol: Protocol, operation: Operation) -> Fault {
    let what = match operation {
        Step(step) => format!("{step:?}"),
        other => format!("{other:?}"),
    };
    let message = format!("the {protocol:?} protocol has no gRPC method for {what}; use REST");
    Fault::new(StatusCode::NOT_IMPLEMENTED, message)
}

/// Whether the request begins with the name of a model.
pub(super) fn has_target(protocol: Protocol, operation: Operation) -> bool {
    matches!((protocol, operation), (_, Metadata) | (V2, Step(_) | Ready))
}

/// Whether the answer is one boolean.
pub(super) fn is_health(operation: Operation) -> bool {
    matches!(operation, Ready | ServerLive | ServerReady)
}
