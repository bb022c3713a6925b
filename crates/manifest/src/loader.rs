//! Takes each file to objects, and checks the objects against each other.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use candor_api::{FieldPath, Kind, Problem, Served, decode, is_claimed, quoted};
use serde_json::Value;

use crate::files::{self, MAX_FILE, PROJECT_FILES};
use crate::node::{Node, Span};
use crate::source::{self, Source};
use crate::{Diagnostic, Document, LoadError, Loaded, Options, models, serverless, yaml};

/// Owners are named by uid, so a copied object would be collected as soon as it was made.
const SET_BY_SERVER: [&str; 9] = [
    "uid",
    "resourceVersion",
    "generation",
    "selfLink",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "ownerReferences",
];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Copy, PartialEq)]
enum Found {
    ByName,
    /// Among files of other sorts, which are passed over.
    InFolder,
}

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    group: String,
    kind: String,
    namespace: String,
    name: String,
}

impl Identity {
    fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let group = text(&object["apiVersion"]).rsplit_once('/').unwrap_or_default().0.to_owned();
        let metadata = &object["metadata"];
        Self {
            group,
            kind: text(&object["kind"]),
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
        }
    }
}

/// A trigger's function, with the warning to give if it never turns up.
struct Target {
    namespace: String,
    function: String,
    warning: Diagnostic,
}

pub(crate) struct Loader<'a> {
    options: &'a Options,
    loaded: Loaded,
    files: HashSet<PathBuf>,
    /// The file and line of each object.
    places: HashMap<Identity, String>,
    targets: Vec<Target>,
    used_parameters: HashSet<String>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(options: &'a Options) -> Self {
        Self {
            options,
            loaded: Loaded::default(),
            files: HashSet::new(),
            places: HashMap::new(),
            targets: Vec::new(),
            used_parameters: HashSet::new(),
        }
    }

    pub(crate) fn path(&mut self, path: &Path) -> Result<(), LoadError> {
        let mut has_content = false;
        if path != files::STDIN && path.is_dir() {
            for file in files::find(path)? {
                has_content |= self.file(&file, Found::InFolder)?;
            }
        } else {
            has_content = self.file(path, Found::ByName)?;
        }
        if !has_content {
            let problem = Problem::error("", "found no objects")
                .hint("name a manifest, a serverless.yml, or a folder that has one");
            self.loaded.diagnostics.push(Diagnostic::about(path, problem));
        }
        Ok(())
    }

    /// Tells whether the file had any objects or mistakes.
    fn file(&mut self, path: &Path, found: Found) -> Result<bool, LoadError> {
        // A pipe has no real path, and its name serves as well.
        let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.files.contains(&real_path) {
            return Ok(true);
        }
        let bytes = files::read(path, MAX_FILE)
            .map_err(|cause| LoadError { path: path.to_owned(), cause })?;
        let is_project = PROJECT_FILES.iter().any(|name| path.ends_with(name));
        let found = if is_project { Found::ByName } else { found };
        let (text, is_text) =
            source::decode(&bytes).map_or_else(|text| (text, false), |text| (text, true));
        if found == Found::InFolder
            && !text.contains("apiVersion")
            && !(text.contains("kind") && text.contains("metadata"))
        {
            return Ok(false);
        }

        let counts = |loaded: &Loaded| (loaded.documents.len(), loaded.diagnostics.len());
        let before = counts(&self.loaded);
        if bytes.len() > MAX_FILE {
            let problem =
                Problem::error("", format!("the file is larger than {} MiB", MAX_FILE >> 20));
            self.loaded.diagnostics.push(Diagnostic::about(path, problem.hint("split it")));
        } else if is_text {
            self.source(Source::new(path.to_owned(), &text), found);
        } else {
            let line = text
                .split(['\0', char::REPLACEMENT_CHARACTER])
                .next()
                .unwrap_or_default()
                .split('\n')
                .count();
            let problem = Problem::error("", format!("line {line} is not UTF-8 text"))
                .hint("save the file with the encoding UTF-8");
            self.loaded.diagnostics.push(Diagnostic::about(path, problem));
        }
        self.loaded.diagnostics[before.1..]
            .sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column));
        Ok(counts(&self.loaded) != before && self.files.insert(real_path))
    }

    fn source(&mut self, mut source: Source, found: Found) {
        let parsed = yaml::parse(source.text());
        source.conceal_secrets(&parsed);
        let mut mistakes = parsed.mistakes;
        for document in &parsed.documents {
            if found == Found::ByName && serverless::is_project(document) {
                let folder =
                    source.path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
                let mut project = serverless::Project::translate(document, folder, self.options);
                for object in std::mem::take(&mut project.objects) {
                    let problems = self.object(&object, &source, project.service.clone());
                    problems
                        .into_iter()
                        .for_each(|(span, problem)| project.report.adopt(span, problem));
                }
                self.used_parameters.extend(project.used_parameters);
                mistakes.extend(project.report.finish(document));
            } else if found == Found::ByName || resembles_object(document) {
                self.objects(document, &source, &mut mistakes);
            }
        }
        self.loaded
            .diagnostics
            .extend(mistakes.into_iter().map(|(span, problem)| source.diagnose(span, problem)));
    }

    fn objects(&mut self, node: &Node, source: &Source, mistakes: &mut Vec<yaml::Mistake>) {
        let is_list = node.text_of("kind").is_some_and(|kind| kind.ends_with("List"));
        match node.get("items").filter(|_| is_list).unwrap_or(node).list() {
            Some(items) => items.iter().for_each(|item| self.objects(item, source, mistakes)),
            None => mistakes.extend(self.object(node, source, None)),
        }
    }

    fn object(
        &mut self,
        node: &Node,
        source: &Source,
        project: Option<String>,
    ) -> Vec<yaml::Mistake> {
        let place = |problem: Problem| (node.locate(problem.path.steps()), problem);
        let mut value = node.to_json();
        let problems = check_type(node, &value);
        if !problems.is_empty() {
            return problems.into_iter().map(place).collect();
        }
        drop_server_fields(&mut value);
        let (served, value, mut problems) = if is_claimed(&value) {
            let decoded = decode(&value);
            (decoded.object, decoded.value, decoded.problems)
        } else {
            let problems = check_name(&value).into_iter().collect();
            (None, value, problems)
        };

        let identity = Identity::of(&value);
        if let Some(Served::HttpTrigger(_) | Served::CronJobTrigger(_)) = served {
            let function = value["spec"]["function-name"].as_str().unwrap_or_default().to_owned();
            let message = format!("the Function {} is not in the input", quoted(&function));
            let (span, problem) = place(Problem::warning("spec.function-name", message).hint(
                "add its manifest, unless it is in the trigger's namespace on the cluster already",
            ));
            let warning = source.diagnose(span, problem);
            self.targets.push(Target { namespace: identity.namespace.clone(), function, warning });
        }
        if let Some(Served::SeldonDeployment(model)) = &served {
            problems.extend(models::check_files(model, &source.path));
        }
        problems.extend(self.register(identity, source, node.span));
        self.loaded.documents.push(Document {
            value,
            served,
            project,
            origin: source.path.clone(),
        });
        problems.into_iter().map(place).collect()
    }

    fn register(&mut self, identity: Identity, source: &Source, span: Span) -> Option<Problem> {
        if let Some(first) = self.places.get(&identity) {
            let message =
                format!("the {} {} is defined twice", identity.kind, quoted(&identity.name));
            return Some(
                Problem::error("metadata.name", message)
                    .hint(format!("rename or remove one; the other is at {first}")),
            );
        }
        if !identity.name.is_empty() {
            self.places
                .insert(identity, format!("{}:{}", source.path.display(), source.line_of(span)));
        }
        None
    }

    pub(crate) fn finish(mut self) -> Loaded {
        self.check_parameters();
        self.check_targets();
        self.loaded
    }

    /// A misspelt parameter would otherwise leave a default in force without a word.
    fn check_parameters(&mut self) {
        let Some(first) = self.loaded.documents.first() else { return };
        for key in self.options.parameters.keys().filter(|key| !self.used_parameters.contains(*key))
        {
            let problem =
                Problem::warning("", format!("the parameter {} is not used", quoted(key)))
                    .hint("a serverless.yml reads parameters as `${opt:KEY}`")
                    .suggest(key, self.used_parameters.iter().map(String::as_str));
            self.loaded.diagnostics.push(Diagnostic::about(&first.origin, problem));
        }
    }

    fn check_targets(&mut self) {
        let function = Kind::Function.names();
        let mut namespaces = HashMap::<&str, HashSet<&str>>::new();
        for known in self
            .places
            .keys()
            .filter(|known| known.group == function.group && known.kind == function.kind)
        {
            namespaces.entry(&known.name).or_default().insert(&known.namespace);
        }
        for target in self.targets.drain(..) {
            // A namespace that is not written may turn out to be any.
            let is_near = |found: &HashSet<&str>| {
                target.namespace.is_empty()
                    || found.contains("")
                    || found.contains(&*target.namespace)
            };
            if !namespaces.get(&*target.function).is_some_and(is_near) {
                let others = namespaces.keys().copied().filter(|name| *name != target.function);
                let problem = target.warning.problem.suggest(&target.function, others);
                self.loaded.diagnostics.push(Diagnostic { problem, ..target.warning });
            }
        }
    }
}

/// Tells objects, even faulty ones, from a `Chart.yaml` or a `kustomization.yaml`.
fn resembles_object(node: &Node) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| node.get(key).is_some());
    (has_any(&["apiVersion", "kind"]) && has_any(&["metadata", "spec", "items"]))
        || node.items().iter().any(resembles_object)
}

fn check_type(node: &Node, value: &Value) -> Vec<Problem> {
    const HINT: &str = "an object has `apiVersion`, `kind` and `metadata`; a serverless.yml has `service`, `provider` and `functions`";
    if !resembles_object(node) && node.get("kind").is_none() {
        return vec![
            Problem::error("", "this is neither a Kubernetes object nor a project").hint(HINT),
        ];
    }
    let absent = ["apiVersion", "kind"]
        .into_iter()
        .filter(|key| value[key].as_str().is_none_or(str::is_empty));
    let explain =
        |key: &str| match candor_api::nearest(key, node.entries().map(|(written, _)| written)) {
            Some(written) if written == key => {
                Problem::error(key, format!("`{key}` must be a string")).hint(HINT)
            }
            Some(written) => {
                Problem::error(FieldPath::default().key(written), format!("`{key}` is missing"))
                    .hint(format!("did you mean `{key}`?"))
            }
            None => Problem::error(key, format!("`{key}` is missing")).hint(HINT),
        };
    absent.map(explain).collect()
}

fn check_name(object: &Value) -> Option<Problem> {
    let is_named = ["name", "generateName"].iter().any(|key| object["metadata"][key].is_string());
    (!is_named).then(|| {
        Problem::error("metadata.name", "the object has no name, or one that is not a string")
            .hint("set `metadata.name`, in quotes if it looks like a number")
    })
}

fn drop_server_fields(object: &mut Value) {
    let mut remove = |parent: &str, keys: &[&str]| {
        if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
        }
    };
    remove("", &["status"]);
    remove("/metadata", &SET_BY_SERVER);
    remove("/metadata/annotations", &[LAST_APPLIED]);
    // Only Kubeless's controller would ever lift its finalizers.
    if let Some(Value::Array(finalizers)) = object.pointer_mut("/metadata/finalizers") {
        finalizers
            .retain(|name| !name.as_str().is_some_and(|name| name.starts_with("kubeless.io/")));
    }
}
