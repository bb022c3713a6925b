//! What is worked out from a Function's spec for the place where it runs.

use std::path::Path;

use serde_json::Value;

use super::{FunctionSpec, Language, checksum};

const REVISION_DIGITS: usize = 16;
/// The keys of a package.json that give npm work to do.
const NPM_NEEDS: [&str; 4] =
    ["dependencies", "optionalDependencies", "peerDependencies", "workspaces"];

impl FunctionSpec {
    /// The variables that Kubeless promises a handler, whose code is in `dir`.
    pub fn contract(&self, port: u16, dir: impl AsRef<Path>) -> Vec<(String, String)> {
        // As the manifest has it, such as `128Mi`.
        let memory_limit =
            self.container().resources.and_then(|resources| resources.limits?.remove("memory"));
        [
            ("MOD_NAME", self.module().to_owned()),
            ("FUNC_HANDLER", self.handler_name().to_owned()),
            ("FUNC_TIMEOUT", self.timeout().as_secs_f64().to_string()),
            ("FUNC_RUNTIME", self.runtime.clone()),
            ("FUNC_MEMORY_LIMIT", memory_limit.map_or_else(|| "0".to_owned(), |limit| limit.0)),
            ("FUNC_PORT", port.to_string()),
            ("KUBELESS_INSTALL_VOLUME", dir.as_ref().display().to_string()),
        ]
        .map(|(name, value)| (name.to_owned(), value))
        .into()
    }

    /// A digest of `function` and `deps`, short enough for a label. An absent `deps` counts as empty.
    pub fn revision(&self) -> String {
        let (function, deps) = (&self.function, self.deps.as_deref().unwrap_or_default());
        // The length keeps ("ab", "c") apart from ("a", "bc").
        let digest = checksum(format!("{}:{function}{deps}", function.len()).as_bytes());
        digest.trim_start_matches("sha256:").chars().take(REVISION_DIGITS).collect()
    }

    /// Whether the spec asks for packages. A malformed file does, so that the install reports it.
    pub fn lists_dependencies(&self) -> bool {
        if self.content_type().bundled_deps {
            return true;
        }
        let deps = self.deps.as_deref().unwrap_or_default().trim_start_matches('\u{feff}').trim();
        match self.runtime().language {
            Language::Python => {
                deps.lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with('#'))
            }
            Language::Node => !deps.is_empty() && gives_npm_work(deps),
        }
    }
}

fn gives_npm_work(package: &str) -> bool {
    let Ok(Value::Object(package)) = serde_json::from_str(package) else { return true };
    let is_empty =
        |needs: &Value| needs.is_null() || needs.as_object().is_some_and(|n| n.is_empty());
    !NPM_NEEDS.iter().filter_map(|key| package.get(*key)).all(is_empty)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_needs_count_as_dependencies() {
        for (runtime, content_type, deps, expected) in [
            ("python3", "text", "", false),
            ("python3", "text", "\u{feff}# none\r\n\r\n  # yet", false),
            ("python3", "text", "# one\nsix # here", true),
            ("python3", "url+zip+deps", "", true),
            ("nodejs", "text", " \n", false),
            ("nodejs", "text", r#"{"dependencies": {}, "devDependencies": {"a": "1"}}"#, false),
            ("nodejs", "text", r#"{"optionalDependencies": {"a": "1"}}"#, true),
            ("nodejs", "text", "{oops", true),
        ] {
            let spec = FunctionSpec {
                runtime: runtime.into(),
                function_content_type: Some(content_type.into()),
                deps: Some(deps.into()),
                ..Default::default()
            };
            assert_eq!(spec.lists_dependencies(), expected, "{content_type} {deps}");
        }
    }

    #[test]
    fn the_revision_follows_the_code_and_its_dependencies() {
        let revision = |function: &str, deps: Option<&str>| {
            let (function, deps) = (function.into(), deps.map(Into::into));
            FunctionSpec { function, deps, ..Default::default() }.revision()
        };
        assert_eq!(revision("a", None), revision("a", Some("")));
        assert_ne!(revision("a", None), revision("b", None));
        assert_ne!(revision("a", Some("b")), revision("a", Some("c")));
        assert_ne!(revision("ab", Some("c")), revision("a", Some("bc")));
    }
}
