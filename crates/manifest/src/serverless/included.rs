//! Reads the other files that a project takes values from.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use candor_api::{Problem, quoted};

use super::{Report, error, warning};
use crate::files::{self, MAX_FILE};
use crate::node::{Data, Node, Span};
use crate::{Diagnostic, Options, parameter_file, source, yaml};

/// YAML and JSON give their value, and any other file its text. None if it is absent or empty.
pub(super) fn read(path: &Path, report: &mut Report) -> Result<Option<Node>, Problem> {
    let unusable = |cause: &dyn std::fmt::Display| {
        error(format!("cannot use {}: {cause}", path.display()))
            .hint("name a YAML, JSON or text file, relative to serverless.yml")
    };
    report.dependencies.push(path.to_owned());
    let bytes = match files::read(path, MAX_FILE) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        outcome => outcome.map_err(|cause| unusable(&cause))?,
    };
    if bytes.len() > MAX_FILE {
        return Err(unusable(&format!("it is larger than {} MiB", MAX_FILE >> 20)));
    }
    if path
        .extension()
        .is_some_and(|suffix| ["js", "cjs", "mjs", "ts"].iter().any(|it| suffix == *it))
    {
        return Err(error(format!(
            "{} is a program, and reading a project runs none",
            path.display()
        ))
        .hint("have it write its values to a JSON file, and name that"));
    }
    let text = source::decode(&bytes).map_err(|_| unusable(&"it is not UTF-8 text"))?;
    let (start, included) = report.source.include(path, &text);
    if !files::has_manifest_suffix(path) && path.extension().is_none_or(|it| it != "tfstate") {
        // Its text is a value, and holds no variables.
        let data = Data::Text(text.replace("${", "\\${"));
        return Ok(Some(Node { span: Span { start, end: start }, data }));
    }
    let mut parsed = yaml::parse(included, start);
    parsed.mistakes.into_iter().for_each(|(span, problem)| report.add(span, problem));
    match parsed.documents.len() {
        _ if parsed.unread.is_some() => Err(error(format!("cannot use {}", path.display()))
            .hint("correct the mistake in that file")),
        0 | 1 => Ok(parsed.documents.pop().inspect(|it| report.documents.push(it.clone()))),
        _ => Err(unusable(&"it has more than one document")),
    }
}

pub(super) fn uses_dotenv(project: &Node) -> bool {
    project.get("useDotenv").is_some_and(|it| it.to_json() == true)
}

/// With `useDotenv`, the variables of `.env.STAGE`, or else of `.env`.
pub(super) fn dotenv(
    project: &Node,
    folder: &Path,
    options: &Options,
    report: &mut Report,
) -> BTreeMap<String, String> {
    let written =
        project.get("provider").and_then(|it| it.text_of("stage")).filter(|it| !it.contains("${"));
    let stage = options.parameters.get("stage").map(String::as_str).or(written);
    let names = [format!(".env.{}", stage.unwrap_or(super::DEFAULT_STAGE)), ".env".to_owned()];
    let mut variables = BTreeMap::new();
    let found = names.into_iter().map(|name| folder.join(name)).find(|path| path.is_file());
    let Some(path) = found.filter(|_| uses_dotenv(project)) else { return variables };
    match files::read(&path, MAX_FILE) {
        Ok(bytes) => report.elsewhere.extend(parameter_file::read(&path, &bytes, &mut variables)),
        Err(cause) => {
            let problem =
                error(format!("cannot read the file: {cause}")).hint("repair or remove it");
            report.elsewhere.push(Diagnostic::about(&path, problem));
        }
    }
    for (name, _) in variables.iter().filter(|(_, value)| value.contains("${")) {
        let problem =
            warning(format!("the variables in the value of {} are not replaced", quoted(name)));
        report.elsewhere.push(Diagnostic::about(&path, problem.hint("write the value out")));
    }
    variables
}
