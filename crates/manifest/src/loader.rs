//! Takes each file to objects, and checks the objects against each other.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use candor_api::{Kind, Problem, Served, decode, is_claimed, quoted};
use serde_json::Value;

use crate::files::{self, MAX_FILE, PROJECT_FILES};
use crate::node::{Node, Span};
use crate::openshift::{self, Fate, Recognised};
use crate::shape::{check_name, check_type, resembles_object};
use crate::source::{self, Source};
use crate::{
    Diagnostic, Document, LoadError, Loaded, Options, Reader, export, models, parameter_file,
    serverless, template, yaml,
};

/// Each compares a trigger's function with all that there are.
const MAX_SUGGESTIONS: usize = 100;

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
    reader: &'a mut Reader,
    /// With the values of the parameter files among its parameters.
    options: Options,
    loaded: Loaded,
    files: HashSet<PathBuf>,
    /// The file and line of each object.
    places: HashMap<Identity, String>,
    targets: Vec<Target>,
    /// They wait for their Services, which may be in a later file.
    routes: Vec<(Node, Rc<Source>)>,
    used_parameters: HashSet<String>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(reader: &'a mut Reader, options: &Options) -> Result<Self, LoadError> {
        let (mut parameters, mut loaded) = (BTreeMap::new(), Loaded::default());
        for path in &options.parameter_files {
            let bytes = reader.read(path)?;
            loaded.diagnostics.extend(parameter_file::read(path, &bytes, &mut parameters));
        }
        parameters.extend(options.parameters.clone());
        Ok(Self {
            reader,
            options: Options { parameters, ..options.clone() },
            loaded,
            files: HashSet::new(),
            places: HashMap::new(),
            targets: Vec::new(),
            routes: Vec::new(),
            used_parameters: HashSet::new(),
        })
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
        let bytes = self.reader.read(path)?;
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

        let counts =
            |it: &Self| (it.loaded.documents.len() + it.routes.len(), it.loaded.diagnostics.len());
        let before = counts(self);
        if bytes.len() > MAX_FILE {
            let problem =
                Problem::error("", format!("the file is larger than {} MiB", MAX_FILE >> 20));
            self.loaded.diagnostics.push(Diagnostic::about(path, problem.hint("split it")));
        } else if files::is_code(path) {
            let problem = Problem::error("", "this is source code, and a manifest is needed").hint(
                "name the folder that holds it and its manifest; `candor init` writes such a folder",
            );
            self.loaded.diagnostics.push(Diagnostic::about(path, problem));
        } else if is_project && text.trim().is_empty() {
            let problem = Problem::error("", "the file is empty")
                .hint("a serverless.yml has `service`, `provider` and `functions`");
            self.loaded.diagnostics.push(Diagnostic::about(path, problem));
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
        Ok(counts(self) != before && self.files.insert(real_path))
    }

    fn source(&mut self, mut source: Source, found: Found) {
        let parsed = yaml::parse(source.text());
        source.conceal_secrets(&parsed);
        let (source, mut mistakes) = (Rc::new(source), parsed.mistakes);
        for document in &parsed.documents {
            if found == Found::ByName && serverless::is_project(document) {
                let folder =
                    source.path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
                let mut project = serverless::Project::translate(document, folder, &self.options);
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

    fn objects(&mut self, node: &Node, source: &Rc<Source>, mistakes: &mut Vec<yaml::Mistake>) {
        match node.members() {
            Some(items) => items.iter().for_each(|item| self.objects(item, source, mistakes)),
            None if template::is_template(node) => mistakes.extend(self.template(node, source)),
            None => mistakes.extend(self.adapt(node, source)),
        }
    }

    fn template(&mut self, node: &Node, source: &Rc<Source>) -> Vec<yaml::Mistake> {
        let kept = self.options.kept_values.get(self.loaded.templates.len());
        let mut processed = template::process(node, &self.options.parameters, kept);
        self.loaded.templates.push(processed.template);
        self.used_parameters.extend(processed.parameters);
        for object in &processed.objects {
            let mistakes = self.adapt(object, source).into_iter();
            processed.mistakes.extend(mistakes.map(|it| template::explain(it, source.text())));
        }
        processed.mistakes
    }

    /// Takes in an object, or what stands for it on a cluster other than OpenShift.
    fn adapt(&mut self, node: &Node, source: &Rc<Source>) -> Vec<yaml::Mistake> {
        if let Some(problem) = export::left_to_its_owner(node).or_else(|| openshift::misspelt(node))
        {
            return vec![node.place(problem)];
        }
        let idle = openshift::idle_annotations(node).filter(|(group, _)| self.lacks(group));
        let mut mistakes: Vec<_> = idle.map(|(_, problem)| node.place(problem)).collect();
        mistakes.extend(match openshift::recognise(node) {
            None => self.object(node, source, None),
            Some(Recognised { object, group, fate }) => match self.lacks(group).then_some(fate) {
                None | Some(Fate::Served) => self.object(&object, source, None),
                Some(Fate::Rbac) => self.object(&openshift::rbac::translate(node), source, None),
                Some(Fate::Skipped(hint)) => vec![node.place(openshift::skipped(node, hint))],
                Some(Fate::Ingress) => {
                    self.routes.push((object.into_owned(), Rc::clone(source)));
                    Vec::new()
                }
            },
        });
        mistakes
    }

    /// Whether the cluster lacks one of OpenShift's groups. Notes that the answer matters.
    fn lacks(&mut self, group: &'static str) -> bool {
        self.loaded.openshift_groups.insert(group);
        !self.options.native_groups.contains(group)
    }

    fn object(
        &mut self,
        node: &Node,
        source: &Source,
        project: Option<String>,
    ) -> Vec<yaml::Mistake> {
        let place = |problem: Problem| node.place(problem);
        let mut value = node.to_json();
        let problems = check_type(node, &value);
        if !problems.is_empty() {
            return problems.into_iter().map(place).collect();
        }
        export::drop_server_fields(&mut value);
        let is_native = self.options.native_groups.contains(&Identity::of(&value).group);
        let (served, value, mut problems) = if is_claimed(&value) && !is_native {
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
        self.translate_routes();
        self.check_parameters();
        self.check_targets();
        self.loaded
    }

    fn translate_routes(&mut self) {
        let services = openshift::route::Services::among(&self.loaded.documents);
        for (route, source) in std::mem::take(&mut self.routes) {
            let (objects, problems) = openshift::route::translate(&route, &services, &self.options);
            let mut mistakes: Vec<_> = problems.into_iter().map(|it| route.place(it)).collect();
            mistakes.extend(objects.iter().flat_map(|object| self.object(object, &source, None)));
            let diagnose = |(span, problem)| source.diagnose(span, problem);
            self.loaded.diagnostics.extend(mistakes.into_iter().map(diagnose));
        }
    }

    /// A misspelt parameter would otherwise leave a default in force without a word.
    fn check_parameters(&mut self) {
        let Some(first) = self.loaded.documents.first() else { return };
        for key in self.options.parameters.keys().filter(|key| !self.used_parameters.contains(*key))
        {
            let problem =
                Problem::warning("", format!("the parameter {} is not used", quoted(key)))
                    .hint("a Template declares it under `parameters`, and a serverless.yml reads it as `${opt:KEY}`")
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
        let mut suggestions = 0..MAX_SUGGESTIONS;
        for target in self.targets.drain(..) {
            // A namespace that is not written may turn out to be any.
            let is_near = |found: &HashSet<&str>| {
                target.namespace.is_empty()
                    || found.contains("")
                    || found.contains(&*target.namespace)
            };
            if !namespaces.get(&*target.function).is_some_and(is_near) {
                let others = namespaces.keys().copied().filter(|name| *name != target.function);
                let problem = match suggestions.next() {
                    Some(_) => target.warning.problem.suggest(&target.function, others),
                    None => target.warning.problem,
                };
                self.loaded.diagnostics.push(Diagnostic { problem, ..target.warning });
            }
        }
    }
}
