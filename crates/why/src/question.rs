//! What the user asks about.

use crate::evidence::Evidence;
use crate::inquiry::Inquiry;
use crate::kinds::{Resource, unqualified};
use crate::object::Subject;
use crate::report::Report;
use crate::rules;

#[derive(Clone, Debug)]
pub enum Question {
    /// `kind` is spelled in any way that kubectl takes: `deploy`, `Deployment`, `deployments.apps`.
    /// With saved evidence, an empty namespace means whichever has such an object.
    Object {
        kind: String,
        name: String,
        namespace: String,
    },
    Namespace(String),
    Cluster,
}

/// Why there is no report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("no kind is called {0:?}\n  hint: `kubectl api-resources` lists them")]
    NoSuchKind(String),
    #[error("{0:?} may mean any of {1}\n  hint: write one of those")]
    AmbiguousKind(String, String),
    #[error("there is no {}\n  hint: check its name and namespace", .0.arguments())]
    NotFound(Subject),
    #[error("cannot read {what}: {reason}\n  hint: check that `kubectl get pods` works")]
    Unreachable { what: String, reason: String },
    #[error(
        "cannot read {file}: {reason}\n  hint: give what --save, `kubectl get -o yaml` or `kubectl cluster-info dump` wrote"
    )]
    Malformed { file: String, reason: String },
}

impl Question {
    /// Answers from saved evidence.
    pub fn answer(&self, evidence: &Evidence) -> Result<Report, Error> {
        self.put(&mut Inquiry::new(evidence))
    }

    pub(crate) fn put(&self, ask: &mut Inquiry) -> Result<Report, Error> {
        let subject = match self {
            Self::Object { kind, name, namespace } => {
                let resource = resolve(ask, kind)?;
                let mut saved = ask.evidence.all(&resource.kind, namespace).into_iter();
                let namespace = if resource.namespaced { namespace } else { "" };
                let named = saved.find(|it| it.name() == name).map(|it| it.id.clone());
                named.unwrap_or_else(|| Subject::new(&resource.kind, namespace, name))
            }
            Self::Namespace(name) => Subject::new("Namespace", "", name),
            Self::Cluster => {
                ask.is_survey = true;
                return Ok(ask.conclude(rules::survey(ask, "")));
            }
        };
        let lookup = ask.lookup(&subject);
        if lookup.is_absent() {
            return Err(Error::NotFound(subject));
        }
        if subject.kind == "Namespace" && !lookup.found().is_some_and(|it| it.is_deleted()) {
            ask.is_survey = true;
            return Ok(ask.conclude(rules::survey(ask, &subject.name)));
        }
        Ok(ask.about(&subject))
    }
}

fn resolve<'a>(ask: &Inquiry<'a>, written: &str) -> Result<&'a Resource, Error> {
    let lower = written.to_lowercase();
    let (word, group) = lower.split_once('.').unwrap_or((&lower, ""));
    let fits = |it: &&Resource| {
        let versioned = it.api_version.rsplit('/').collect::<Vec<_>>().join(".");
        let is_named = it.plural == word
            || unqualified(&it.kind).eq_ignore_ascii_case(word)
            || it.short_names.iter().any(|name| name == word);
        is_named && (it.group().starts_with(group) || versioned == group)
    };
    if let Some(built_in) = crate::kinds::BUILT_IN.iter().find(fits) {
        return Ok(built_in);
    }
    let found: Vec<_> = ask.discovered().iter().filter(fits).collect();
    let exact = found.iter().find(|it| it.group() == group);
    match (exact, found.as_slice()) {
        (Some(&only), _) | (None, &[only]) => Ok(only),
        (None, []) => Err(Error::NoSuchKind(written.to_owned())),
        (None, several) => {
            let names = several.iter().map(|it| format!("{}.{}", it.plural, it.group()));
            Err(Error::AmbiguousKind(written.to_owned(), crate::json::join(names, ", ")))
        }
    }
}
