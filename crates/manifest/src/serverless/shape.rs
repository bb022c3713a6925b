//! The keys of a `serverless.yml`, and what each may hold.

use candor_api::{nearest, quoted};

use self::Shape::{Any, Either, Fields, Ignored, List, Map, Scalar};
use super::{Report, error, warning};
use crate::node::{Data, Node};

type Keys = &'static [(&'static str, Shape)];

enum Shape {
    /// Checked where it is used, or in the object that it goes into.
    Any,
    Scalar,
    List(&'static Shape),
    Map(&'static Shape),
    Fields(&'static [Keys]),
    Either(&'static Shape, &'static Shape),
    /// Accepted with a warning, which has this hint.
    Ignored(&'static str),
}

/// A slip in this key would leave a route open, so it is more than a warning.
const GUARD: &str = "basicAuthSecretName";

const ROOT: Shape = Fields(&[&[
    ("service", Any),
    ("provider", Fields(&[PROVIDER, INHERITED])),
    ("functions", Map(&Fields(&[FUNCTION, INHERITED]))),
    (
        "package",
        Fields(&[
            PACKAGE,
            &[("individually", Scalar), ("path", Scalar), ("excludeDevDependencies", Scalar)],
        ]),
    ),
    ("plugins", Any),
    ("custom", Any),
    ("params", Any),
    ("stages", Any),
    ("frameworkVersion", Any),
    ("configValidationMode", Any),
    ("useDotenv", Scalar),
]]);

const INHERITED: Keys = &[
    ("runtime", Scalar),
    ("namespace", Scalar),
    ("image", Scalar),
    ("memorySize", Scalar),
    ("cpu", Scalar),
    ("timeout", Scalar),
    ("environment", Either(&Map(&Scalar), &List(&Any))),
    ("affinity", Any),
    ("tolerations", Any),
];

const PROVIDER: Keys = &[
    ("name", Scalar),
    ("stage", Scalar),
    ("hostname", Scalar),
    ("ingress", Fields(&[INGRESS])),
    ("defaultDNSResolution", Ignored("a route without `hostname` answers for every host")),
    ("deploy", Fields(&[&[("strategy", Scalar), ("options", Any)]])),
];

const INGRESS: Keys = &[
    ("class", Scalar),
    ("additionalAnnotations", Map(&Scalar)),
    ("cors", Scalar),
    (GUARD, Scalar),
    ("enableTlsAcme", Scalar),
    ("tlsSecretName", Scalar),
    ("tlsConfig", Ignored("name the certificate's Secret in `tlsSecretName`")),
];

const FUNCTION: Keys = &[
    ("handler", Scalar),
    ("description", Scalar),
    ("labels", Map(&Scalar)),
    ("annotations", Map(&Scalar)),
    ("port", Scalar),
    ("servicePort", Scalar),
    ("secrets", List(&Scalar)),
    ("volumes", List(&Any)),
    ("volumeMounts", List(&Any)),
    ("events", List(&Fields(&[EVENT]))),
    ("package", Fields(&[PACKAGE])),
    (
        "sequence",
        Ignored(
            "only the Serverless Framework's `invoke` runs a sequence; call its functions in turn",
        ),
    ),
];

const EVENT: Keys =
    &[("http", Either(&Fields(&[HTTP]), &Scalar)), ("schedule", Scalar), ("trigger", Any)];

const HTTP: Keys = &[
    ("path", Scalar),
    ("hostname", Scalar),
    ("method", Ignored("every method reaches the function")),
    ("private", Scalar),
    ("authorizer", Any),
];

const PACKAGE: Keys = &[
    ("exclude", List(&Scalar)),
    ("include", List(&Scalar)),
    ("patterns", List(&Scalar)),
    ("artifact", Scalar),
];

/// Reports unknown keys and wrong types, and empties the values of the wrong type.
pub(super) fn conform(root: &mut Node, report: &mut Report) {
    check(root, &ROOT, "the project", report);
}

fn check(node: &mut Node, shape: &Shape, subject: &str, report: &mut Report) {
    if node.is_null() {
        return;
    }
    if !shape.admits(&node.data) {
        let problem = error(format!("{subject} must be {}", shape.describe()));
        report.settle(node, problem.hint("a map is written as `key: value` lines and a list as `- item` lines; check their indentation"));
        node.data = Data::Plain(String::new());
        return;
    }
    match (shape, &mut node.data) {
        (Either(first, second), data) => {
            let shape = if first.admits(data) { first } else { second };
            check(node, shape, subject, report);
        }
        (Ignored(hint), _) => report.at(node, warning(format!("{subject} is ignored")).hint(hint)),
        (List(shape), Data::List(items)) => {
            items
                .iter_mut()
                .for_each(|item| check(item, shape, &format!("each item of {subject}"), report));
        }
        (Map(shape), Data::Map(entries)) => {
            entries.iter_mut().for_each(|(key, value)| check(value, shape, &quoted(key), report));
        }
        (Fields(groups), Data::Map(entries)) => {
            let known = || groups.iter().copied().flatten();
            let names = || known().map(|(name, _)| *name);
            for (key, value) in entries {
                if let Some((_, shape)) = known().find(|(name, _)| name == key) {
                    check(value, shape, &quoted(key), report);
                    continue;
                }
                let message = format!("unknown key {}", quoted(key));
                let problem =
                    if nearest(key, [GUARD]).is_some() { error(message) } else { warning(message) };
                report.at(
                    value,
                    problem.hint("check its spelling and indentation").suggest(key, names()),
                );
            }
        }
        _ => {}
    }
}

impl Shape {
    fn admits(&self, data: &Data) -> bool {
        match self {
            Any | Ignored(_) => true,
            Scalar => matches!(data, Data::Plain(_) | Data::Text(_)),
            List(_) => matches!(data, Data::List(_)),
            Map(_) | Fields(_) => matches!(data, Data::Map(_)),
            Either(first, second) => first.admits(data) || second.admits(data),
        }
    }

    fn describe(&self) -> String {
        match self {
            Any | Ignored(_) | Scalar => "a single value".to_owned(),
            List(_) => "a list".to_owned(),
            Map(_) | Fields(_) => "a map".to_owned(),
            Either(first, second) => format!("{} or {}", first.describe(), second.describe()),
        }
    }
}
