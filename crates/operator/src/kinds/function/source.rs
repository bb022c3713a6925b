//! A function's code, in a ConfigMap that is named by its content and never changes. So a pod of
//! an earlier revision can always be made again.

use std::collections::BTreeMap;

use candor_api::history::StoredField;
use candor_api::{Archive, Function, FunctionSpec};
use serde_json::{Value, json};

use crate::key::{items, text};
use crate::kinds::store;
use crate::pins;
use crate::plan::World;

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

    /// An archive may bring a dependency file that the spec does not speak of.
    pub(super) fn may_have_dependencies(&self) -> bool {
        let file = self.spec.runtime().language.dependency_file().as_bytes();
        let names_file = |zip: Vec<u8>| zip.windows(file.len()).any(|bytes| bytes == file);
        self.spec.lists_dependencies()
            || match self.spec.content_type().archive {
                None => false,
                // A zip's names are not compressed.
                Some(Archive::Zip) => self.spec.content().is_ok_and(|it| it.is_none_or(names_file)),
                Some(Archive::Tar) => true,
            }
    }

    /// Pins the code if it is downloaded, and the packages. Returns the volumes for the store.
    pub(super) fn pin(
        &self,
        prepare: &mut Value,
        install: Option<&mut Value>,
        world: &World<'_>,
    ) -> Option<[Value; 2]> {
        let spec = self.spec;
        let is_downloaded = spec.is_downloaded();
        let mut code = json!([self.name, spec.checksum, spec.function_content_type]);
        let mut volumes = None;
        if is_downloaded {
            // Whoever edits the pods gets the code as it is now.
            let template = spec.deployment.as_ref().and_then(|it| it.pointer("/spec/template"));
            code = json!([code, spec.handler, template]);
            pins::mark(prepare, &code);
            volumes = store::connect(prepare, world);
        }
        let Some(install) = install else { return volumes };
        let chooses_index = |variable: &&Value| {
            let name = text(variable, "/name").to_ascii_uppercase();
            name.starts_with("PIP_") || name.starts_with("NPM_")
        };
        let index: Vec<_> = items(install, "/env").iter().filter(chooses_index).collect();
        let archive = spec.content_type().archive.map(|_| code);
        let inputs = json!({"deps": spec.deps, "archive": archive, "image": install["image"], "index": index});
        pins::mark(install, &inputs);
        store::connect(install, world)
    }

    pub(super) fn fields(&self) -> BTreeMap<String, StoredField> {
        let keys = ["function"].into_iter().chain(self.spec.deps.as_ref().map(|_| "deps"));
        let field = |key: &str| StoredField { config_map: self.name.clone(), key: key.to_owned() };
        keys.map(|key| (key.to_owned(), field(key))).collect()
    }
}
