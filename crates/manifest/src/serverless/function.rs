//! One entry of `functions` as a Function object.

use std::path::Path;

use candor_api::{Kind, Language, Runtime, quoted};

use super::package::{Package, Packager};
use super::{Report, error, object, warning};
use crate::node::{Data, Node, Span};

const DEFAULT_PORT: &str = "8080";
const DEFAULT_TIMEOUT: &str = "180";
const DESCRIPTION: &str = "kubeless.serverless.com/description";

pub(super) struct Function<'a> {
    pub(super) name: &'a str,
    pub(super) settings: &'a Node,
    pub(super) provider: &'a Node,
}

/// The entries of an optional map, with their values as strings.
pub(super) fn strings(map: Option<&Node>) -> impl Iterator<Item = (&str, Node)> {
    let entries = map.into_iter().flat_map(Node::entries);
    entries.map(|(key, value)| {
        (key, if value.is_null() { value.derive_text("") } else { value.quoted() })
    })
}

impl Function<'_> {
    pub(super) fn name(&self) -> Node {
        self.settings.derive_text(self.name)
    }

    /// The function's own setting, or else the provider's.
    pub(super) fn setting(&self, key: &str) -> Option<&Node> {
        let scopes = [self.settings, self.provider].into_iter();
        scopes.filter_map(|scope| scope.get(key)).find(|value| value.text() != Some(""))
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = (&str, Node)> {
        strings(self.settings.get("labels"))
            .chain([("created-by", self.settings.derive_text("kubeless"))])
    }

    pub(super) fn object(&self, packager: &mut Packager, report: &mut Report) -> Option<Node> {
        let at = self.settings;
        self.check_strategy(report);
        let (handler, runtime) = (at.get("handler"), self.setting("runtime"));
        if self.setting("image").is_none() && (handler.is_none() || runtime.is_none()) {
            let (key, hint) = match handler {
                None => ("handler", "write `handler: module.function`"),
                Some(_) => {
                    ("runtime", "write one such as `runtime: python3.12`, here or under `provider`")
                }
            };
            report.at(
                at,
                error(format!("the function {} has no `{key}`", quoted(self.name))).hint(hint),
            );
            return None;
        }

        let folder = packager.folder;
        let package = packager.package(at, report)?;
        let language = runtime
            .and_then(|runtime| runtime.text()?.parse::<Runtime>().ok())
            .map(|runtime| runtime.language);
        let deps = match language
            .map(|language| package.text_of(language.dependency_file()))
            .transpose()
        {
            Ok(deps) => deps.unwrap_or_default(),
            Err(problem) => {
                report.at(at, problem);
                String::new()
            }
        };
        let deps = match language {
            Some(Language::Node) => package_json(folder, deps, report),
            _ => at.derive_text(deps),
        };
        if let (Some(handler), Some(language), None) = (handler, language, self.setting("image")) {
            check_module(handler, language, package, report);
        }

        let description = at.get("description").map(|text| (DESCRIPTION, text.quoted()));
        let metadata = at.derive_map([
            ("name", Some(self.name())),
            ("namespace", self.setting("namespace").map(Node::quoted)),
            ("labels", Some(at.derive_map(self.labels().chain([("function", self.name())])))),
            ("annotations", Some(at.derive_map(strings(at.get("annotations")).chain(description)))),
        ]);
        let spec = at.derive_map([
            ("function", Some(at.derive_text(&package.base64))),
            ("function-content-type", Some(at.derive_text("base64+zip"))),
            ("checksum", Some(at.derive_text(&package.checksum))),
            ("deps", Some(deps)),
            ("handler", handler.map(Node::quoted)),
            ("runtime", runtime.map(Node::quoted)),
            (
                "timeout",
                Some(
                    self.setting("timeout")
                        .map_or_else(|| at.derive_text(DEFAULT_TIMEOUT), Node::quoted),
                ),
            ),
            ("service", Some(self.service())),
            ("deployment", self.deployment()),
        ]);
        Some(object(at, Kind::Function, metadata, spec))
    }

    fn check_strategy(&self, report: &mut Report) {
        let strategy = self.provider.get("deploy").and_then(|deploy| deploy.get("strategy"));
        if let Some(strategy) =
            strategy.filter(|strategy| strategy.text() != Some("Base64ZipContent"))
        {
            let hint = "the code goes into the Function itself; to keep it in a bucket, write a Function with the content type url+zip";
            report.at(strategy, warning("the deploy strategy is ignored").hint(hint));
        }
    }

    fn service(&self) -> Node {
        let at = self.settings;
        let target = at.get("port").unwrap_or(&at.derive_text(DEFAULT_PORT)).unquoted();
        let port = at.derive_map([
            ("name", at.derive_text("http-function-port")),
            ("port", at.get("servicePort").unwrap_or(&target).unquoted()),
            ("protocol", at.derive_text("TCP")),
            ("targetPort", target),
        ]);
        at.derive_map([
            ("ports", at.derive_list([port])),
            ("selector", at.derive_map([("function", self.name())])),
            ("type", at.derive_text("ClusterIP")),
        ])
    }

    /// None when no setting needs one.
    fn deployment(&self) -> Option<Node> {
        let at = self.settings;
        let (volumes, mounts) = self.volumes();
        let container = [
            ("image", self.setting("image").map(Node::quoted)),
            ("env", self.list(self.environment())),
            ("resources", self.resources()),
            ("volumeMounts", self.list(mounts)),
        ];
        let pod = [
            ("volumes", self.list(volumes)),
            ("affinity", self.setting("affinity").cloned()),
            ("tolerations", self.setting("tolerations").cloned()),
        ];
        if container.iter().chain(&pod).all(|(_, value)| value.is_none()) {
            return None;
        }
        let container = at.derive_map(container.into_iter().chain([("name", Some(self.name()))]));
        let pod =
            at.derive_map(pod.into_iter().chain([("containers", self.list(vec![container]))]));
        Some(
            ["spec", "template", "spec"]
                .into_iter()
                .fold(pod, |inner, key| at.derive_map([(key, inner)])),
        )
    }

    fn list(&self, items: Vec<Node>) -> Option<Node> {
        (!items.is_empty()).then(|| self.settings.derive_list(items))
    }

    /// The provider's variables, then the function's. Server-side apply refuses a name given twice,
    /// so the later value takes the earlier one's place.
    fn environment(&self) -> Vec<Node> {
        let mut variables = indexmap::IndexMap::new();
        for environment in
            [self.provider, self.settings].iter().filter_map(|scope| scope.get("environment"))
        {
            let mapped = strings(Some(environment)).map(|(name, value)| {
                value.derive_map([("name", value.derive_text(name)), ("value", value.clone())])
            });
            let listed = environment.items().iter().map(|item| match item.map() {
                Some(_) => item.derive_map(strings(Some(item))),
                None => item.clone(),
            });
            for variable in mapped.chain(listed) {
                variables.insert(
                    variable.text_of("name").map(str::to_owned).ok_or(variable.span),
                    variable,
                );
            }
        }
        variables.into_values().collect()
    }

    fn resources(&self) -> Option<Node> {
        let memory = self.setting("memorySize").map(|size| match size.text() {
            Some(number) if number.ends_with(|c: char| c.is_ascii_digit()) => {
                size.derive_text(format!("{number}Mi"))
            }
            _ => size.quoted(),
        });
        let cpu = self.setting("cpu").map(Node::quoted);
        (memory.is_some() || cpu.is_some()).then(|| {
            let amounts = self.settings.derive_map([("memory", memory), ("cpu", cpu)]);
            self.settings.derive_map([("limits", amounts.clone()), ("requests", amounts)])
        })
    }

    /// The volumes and their mounts, with one of each added for every Secret.
    fn volumes(&self) -> (Vec<Node>, Vec<Node>) {
        let items = |key| self.settings.get(key).map(Node::items).unwrap_or_default();
        let (mut volumes, mut mounts) = (items("volumes").to_vec(), items("volumeMounts").to_vec());
        for secret in items("secrets").iter().filter(|secret| !secret.is_null()) {
            let name = secret.text().unwrap_or_default();
            // A Secret's name may have dots, and a volume's may not.
            let volume = secret.derive_text(format!("{}-vol", name.replace('.', "-")));
            volumes.push(secret.derive_map([
                ("name", volume.clone()),
                ("secret", secret.derive_map([("secretName", secret.quoted())])),
            ]));
            mounts.push(secret.derive_map([
                ("name", volume),
                ("mountPath", secret.derive_text(format!("/{name}"))),
            ]));
        }
        (volumes, mounts)
    }
}

/// Placed at its first mistake, which the object's validation then reports.
fn package_json(folder: &Path, text: String, report: &mut Report) -> Node {
    let (mut start, shown) =
        report.source.include(&folder.join(Language::Node.dependency_file()), &text);
    if let Err(cause) = serde_json::from_str::<serde_json::Value>(&text) {
        let above = shown.split_inclusive('\n').take(cause.line().saturating_sub(1));
        start += (above.map(str::len).sum::<usize>() + cause.column().saturating_sub(1))
            .min(shown.len());
    }
    Node { span: Span { start, end: start }, data: Data::Text(text) }
}

fn check_module(handler: &Node, language: Language, package: &Package, report: &mut Report) {
    // A handler of any other form is reported when the object is validated.
    let Some((module, name)) = handler.text().and_then(|text| text.split_once('.')) else { return };
    let is_module =
        |file: &str| file.strip_prefix(module).is_some_and(|rest| rest.starts_with(['.', '/']));
    if !name.contains('.') && !package.files().any(is_module) {
        let file = format!("{module}{}", language.source_suffix());
        let problem = error(format!("the handler's file {} is not in the package", quoted(&file)));
        report.at(
            handler,
            problem
                .hint("put it beside serverless.yml, and check that `package` does not exclude it")
                .suggest(&file, package.files()),
        );
    }
}
