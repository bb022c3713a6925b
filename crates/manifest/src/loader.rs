//! Takes each file to objects, and checks the objects against each other.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use candor_api::{Problem, Served, Severity, decode, is_claimed, quoted};

use crate::files::{self, MAX_FILE, PROJECT_FILES};
use crate::node::Node;
use crate::openshift::{self, Fate, Recognised, route};
use crate::relations::{Identity, Relations};
use crate::shape::{check_name, check_type, resembles_object};
use crate::source::{self, Source};
use crate::{
    Diagnostic, Document, LoadError, Loaded, Options, Reader, export, kustomize, models,
    parameter_file, secrets, serverless, template, yaml,
};

#[derive(Clone, Copy, PartialEq)]
enum Found {
    ByName,
    /// Among files of other sorts, which are passed over.
    InFolder,
}

pub(crate) struct Loader<'a> {
    reader: &'a mut Reader,
    /// With the values of the parameter files among its parameters.
    options: Options,
    loaded: Loaded,
    files: HashSet<PathBuf>,
    relations: Relations,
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
            relations: Relations::default(),
            routes: Vec::new(),
            used_parameters: HashSet::new(),
        })
    }

    pub(crate) fn path(&mut self, path: &Path) -> Result<(), LoadError> {
        let mut has_content = false;
        if path != files::STDIN && path.is_dir() {
            let mut found = files::find(path)?;
            if let Err(problem) = kustomize::drop_bases(&mut found) {
                self.loaded.diagnostics.push(Diagnostic::about(path, problem));
                return Ok(());
            }
            for file in found {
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
        if kustomize::is_kustomization(path) {
            self.files.insert(real_path);
            return Ok(self.kustomization(path));
        }
        let is_project = PROJECT_FILES.iter().any(|name| path.ends_with(name));
        if let Some(other) = kustomize::find_in(files::folder_of(path))
            .filter(|_| is_project && found == Found::InFolder)
        {
            let problem =
                Problem::warning("", "this kustomization is passed over for the project beside it");
            self.loaded
                .diagnostics
                .push(Diagnostic::about(&other, problem.hint("name it too, to build it")));
        }
        let bytes = self.reader.read(path)?;
        Ok(self.content(path, &bytes, if is_project { Found::ByName } else { found })
            && self.files.insert(real_path))
    }

    fn kustomization(&mut self, file: &Path) -> bool {
        self.loaded.dependencies.extend(kustomize::folders(file));
        let about = |problem| Diagnostic::about(file, problem);
        match self.reader.build(file) {
            Ok(built) => {
                self.loaded.diagnostics.extend(built.warnings.into_iter().map(about));
                // The lines of its mistakes are those that kustomize prints, and of no file.
                self.content(
                    &file.with_file_name("(output of kustomize)"),
                    &built.manifests,
                    Found::ByName,
                )
            }
            Err(problem) => {
                self.loaded.diagnostics.push(about(problem));
                true
            }
        }
    }

    fn content(&mut self, path: &Path, bytes: &[u8], found: Found) -> bool {
        let is_project = PROJECT_FILES.iter().any(|name| path.ends_with(name));
        let (text, is_text) =
            source::decode(bytes).map_or_else(|text| (text, false), |text| (text, true));
        if found == Found::InFolder
            && !text.contains("apiVersion")
            && !(text.contains("kind") && text.contains("metadata"))
        {
            return false;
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
            .sort_by_cached_key(|it| (it.file.clone(), it.line, it.column));
        counts(self) != before
    }

    fn source(&mut self, mut source: Source, found: Found) {
        let parsed = yaml::parse(source.text(), 0);
        source.conceal_secrets(&parsed);
        let (source, mut mistakes) = (Rc::new(source), parsed.mistakes);
        for document in &parsed.documents {
            if found == Found::ByName && serverless::is_project(document) {
                self.project(document, &source);
            } else if found == Found::ByName || resembles_object(document) {
                self.objects(document, &source, &mut mistakes);
            }
        }
        self.loaded
            .diagnostics
            .extend(mistakes.into_iter().map(|(span, problem)| source.diagnose(span, problem)));
    }

    fn project(&mut self, document: &Node, source: &Source) {
        let mut project = serverless::Project::translate(document, source, &self.options);
        for object in &project.objects {
            for (span, problem) in
                self.object(object, &project.report.source, project.service.clone())
            {
                project.report.adopt(span, problem);
            }
        }
        self.used_parameters.extend(project.used_parameters);
        self.loaded.dependencies.append(&mut project.report.dependencies);
        self.loaded.diagnostics.extend(project.report.finish(document));
    }

    fn objects(&mut self, node: &Node, source: &Rc<Source>, mistakes: &mut Vec<yaml::Mistake>) {
        match node.members() {
            Some(items) => items
                .iter()
                .for_each(|item| self.objects(&node.typed_member(item), source, mistakes)),
            None if template::is_template(node) => mistakes.extend(self.template(node, source)),
            None => mistakes.extend(self.adapt(node, source)),
        }
    }

    fn template(&mut self, node: &Node, source: &Rc<Source>) -> Vec<yaml::Mistake> {
        let kept = self.options.kept_values.get(self.loaded.templates.len());
        let mut processed = template::process(node, &self.options.parameters, kept);
        self.loaded.templates.push(std::mem::take(&mut processed.template));
        self.used_parameters.extend(processed.parameters.drain(..));
        for object in &processed.objects {
            let mistakes = self.adapt(object, source).into_iter();
            processed.mistakes.extend(mistakes.map(|it| template::explain(it, source.text())));
        }
        processed.into_mistakes()
    }

    /// Takes in an object, or what stands for it on a cluster other than OpenShift.
    fn adapt(&mut self, node: &Node, source: &Rc<Source>) -> Vec<yaml::Mistake> {
        if let Some(problem) = export::left_to_its_owner(node).or_else(|| openshift::misspelt(node))
        {
            return vec![node.place(problem)];
        }
        if let Some((group, problem)) = openshift::unguarded_ingress(node)
            && self.lacks(group)
        {
            self.loaded.superseded.push(node.to_json());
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
            let problems = check_name(&value).into_iter().chain(secrets::check(&value)).collect();
            (None, value, problems)
        };

        if let Some(Served::SeldonDeployment(model)) = &served {
            problems.extend(models::check_files(model, &source.path));
        }
        problems.extend(self.relations.add(&value, served.as_ref(), node, source).err());
        self.loaded.documents.push(Document {
            value,
            served,
            project,
            origin: source.path.clone(),
        });
        problems.into_iter().map(place).collect()
    }

    pub(crate) fn finish(mut self) -> Loaded {
        self.translate_routes();
        self.check_parameters();
        self.loaded.superseded.retain(|object| !self.relations.has(object));
        self.loaded.diagnostics.extend(self.relations.absent_functions());
        for mut collision in self.relations.collisions(self.options.namespace.as_deref()) {
            if !self.options.is_for_cluster {
                collision.problem.severity = Severity::Warning;
            }
            self.loaded.diagnostics.push(collision);
        }
        self.loaded
    }

    fn translate_routes(&mut self) {
        let written = self.loaded.documents.iter().map(|document| &document.value);
        let services = route::Services::among(self.options.cluster_services.iter().chain(written));
        let mut sticky = HashSet::new();
        for (node, source) in std::mem::take(&mut self.routes) {
            let translated = route::translate(&node, &services, &self.options);
            let mut mistakes: Vec<_> =
                translated.problems.into_iter().map(|it| node.place(it)).collect();
            for object in &translated.objects {
                mistakes.extend(self.object(&node.derive_json(object), &source, None));
            }
            self.loaded.superseded.extend(translated.possible);
            self.loaded.absent_services.extend(translated.absent_service);
            sticky.extend(translated.sticky_service);
            let diagnose = |(span, problem)| source.diagnose(span, problem);
            self.loaded.diagnostics.extend(mistakes.into_iter().map(diagnose));
        }
        self.loaded.documents.iter_mut().for_each(|it| route::make_sticky(&mut it.value, &sticky));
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
}
