//! The annotations that steer a SeldonDeployment.

use std::collections::BTreeMap;

pub(crate) const SERVICE_NAME: &str = "seldon.io/svc-name";
pub(crate) const NO_ENGINE: &str = "seldon.io/no-engine";
pub(crate) const SEPARATE_ENGINE: &str = "seldon.io/engine-separate-pod";
pub const HEADLESS: &str = "seldon.io/headless-svc";
pub const NO_INITIALIZER: &str = "seldon.io/no-storage-initializer";
pub(crate) const REST_TIMEOUT: &str = "seldon.io/rest-timeout";
pub(crate) const GRPC_TIMEOUT: &str = "seldon.io/grpc-timeout";
pub(crate) const GRPC_MESSAGE_SIZE: &str = "seldon.io/grpc-max-message-size";
/// With the value `native`, Candor's workers stand in for a prepackaged server's image.
pub(crate) const SERVER: &str = "candor.run/server";
/// With a predictor's name, the time at which a deploy changed a Secret or ConfigMap that it reads.
pub const RECONFIGURED_PREDICTOR: &str = "config-changed-at.candor.run/";

/// Whether one of the whole model is meant for this predictor's pods.
pub fn reaches(key: &str, predictor: &str) -> bool {
    key.strip_prefix(RECONFIGURED_PREDICTOR).is_none_or(|name| name == predictor)
}

/// Whether a switch is on.
pub fn is_set(annotations: &BTreeMap<String, String>, key: &str) -> bool {
    annotations.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
