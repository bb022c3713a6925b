//! A function's code, in a ConfigMap that is named by its content and never changes. So a pod of
//! an earlier revision can always be made again.

use std::collections::BTreeMap;

use candor_api::history::StoredField;
use candor_api::{Function, FunctionSpec};
use serde_json::{Value, json};

pub(super) struct Source<'a> {
    pub(super) name: String,
    spec: &'a FunctionSpec,
}

impl<'a> Source<'a> {
    /// None for a function whose code is in its own image.
    pub(super) fn of(function: &'a Function) -> Option<Self> {
        let spec = &function.spec;
        let name = format!("{}.code-{}", function.name(), spec.revision());
        spec.image().is_none().then_some(Self { name, spec })
    }

    /// Its keys are the names of the spec's fields, and of the files that `prepare` reads.
    pub(super) fn config_map(&self) -> Value {
        json!({"immutable": true, "data": {"function": self.spec.function, "deps": self.spec.deps}})
    }

    pub(super) fn fields(&self) -> BTreeMap<String, StoredField> {
        let keys = ["function"].into_iter().chain(self.spec.deps.as_ref().map(|_| "deps"));
        let field = |key: &str| StoredField { config_map: self.name.clone(), key: key.to_owned() };
        keys.map(|key| (key.to_owned(), field(key))).collect()
    }
}
