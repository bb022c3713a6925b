//! An object of a served kind, named as kubectl names it.

use std::fmt::{self, Display};
use std::str::FromStr;

use candor_api::{Kind, nearest, quoted};
use futures::future::join_all;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};

use super::failed;
use crate::failure::Failure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) kind: Kind,
    pub(crate) name: String,
}

impl Target {
    pub(crate) fn new(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.to_owned() }
    }

    pub(crate) fn api(&self, client: &Client) -> Api<DynamicObject> {
        Api::default_namespaced_with(client.clone(), &resource(self.kind))
    }

    pub(crate) async fn get(&self, client: &Client) -> Result<DynamicObject, Failure> {
        let action = format!("read {self} in {}", client.default_namespace());
        match self.api(client).get(&self.name).await {
            Ok(object) => Ok(object),
            Err(error) => Err(self.refused(client, action, &error).await),
        }
    }

    /// Like [`failed`], but if this object is absent it says which ones are there.
    pub(crate) async fn refused(
        &self,
        client: &Client,
        action: String,
        error: &kube::Error,
    ) -> Failure {
        let kube::Error::Api(status) = error else { return failed(action, error) };
        match status.details.as_ref().is_some_and(|it| it.name == self.name) && status.code == 404 {
            true => self.absent(client).await,
            false => failed(action, error),
        }
    }

    pub(crate) async fn absent(&self, client: &Client) -> Failure {
        let of_kind = async |&kind: &Kind| {
            let listed =
                Self::new(kind, "").api(client).list_metadata(&ListParams::default()).await;
            // A kind that cannot be listed only makes the hint shorter.
            listed.into_iter().flatten().map(move |it| Self::new(kind, &it.name_any()))
        };
        let present =
            Vec::from_iter(join_all(Kind::ALL.iter().map(of_kind)).await.into_iter().flatten());
        let (namespace, hint) = (client.default_namespace(), self.hint_among(&present));
        Failure::workload(format!("{self} was not found in {namespace}\n  hint: {hint}"))
    }

    fn hint_among(&self, present: &[Self]) -> String {
        const SHOWN: usize = 5;
        const CHECK: &str = "check the name, and the namespace given by -n";
        let near = nearest(&self.name, present.iter().map(|it| it.name.as_str()));
        let alike = present.iter().filter(|it| Some(it.name.as_str()) == near);
        // Of a function and its triggers, which share a name, the one of the kind that was asked for.
        if let Some(meant) = alike.min_by_key(|it| it.kind != self.kind) {
            return format!("did you mean {meant}?");
        }
        let shown = Vec::from_iter(present.iter().take(SHOWN).map(Self::to_string)).join(", ");
        match present.len() {
            0 => format!("{CHECK}; `candor list -A` shows what there is"),
            1..=SHOWN => format!("{CHECK}; this one has {shown}"),
            _ => format!("{CHECK}; this one has {shown} and more, which `candor list` shows"),
        }
    }
}

/// `KIND/NAME`, or a function's `NAME`.
impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('/') {
            Some((kind, name)) => Ok(Self { kind: parse_kind(kind)?, name: parse_name(name)? }),
            None => Ok(Self { kind: Kind::Function, name: parse_name(text)? }),
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.names().kind.to_lowercase(), self.name)
    }
}

/// A kind's name, plural or short name in any case, with or without its group.
pub(crate) fn parse_kind(text: &str) -> Result<Kind, String> {
    let is_meant = |kind: &&Kind| {
        let names = kind.names();
        let word = text.strip_suffix(&format!(".{}", names.group)).unwrap_or(text);
        let mut spellings = names.short_names.iter().chain([&names.kind, &names.plural]);
        spellings.any(|spelling| spelling.eq_ignore_ascii_case(word))
    };
    Kind::ALL.iter().find(is_meant).copied().ok_or_else(|| {
        let kinds: Vec<_> = Kind::ALL.iter().map(|kind| kind.to_string().to_lowercase()).collect();
        format!("{} is not one of the kinds {}", quoted(text), kinds.join(", "))
    })
}

/// Admits only what Kubernetes allows in a name, so that it is safe in a path or a selector.
pub(crate) fn parse_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || "-.".contains(c)) {
        return Ok(text.to_owned());
    }
    Err(format!("{} is not a name: use lower-case letters, digits, `-` and `.`", quoted(text)))
}

pub(crate) fn resource(kind: Kind) -> ApiResource {
    let names = kind.names();
    let kind = GroupVersionKind::gvk(names.group, names.version, names.kind);
    ApiResource::from_gvk_with_plural(&kind, names.plural)
}

/// The objects of a kind in one namespace, or in all.
pub(crate) async fn list(
    client: &Client,
    kind: Kind,
    namespace: Option<&str>,
    params: &ListParams,
) -> Result<Vec<DynamicObject>, Failure> {
    let api = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource(kind)),
        None => Api::all_with(client.clone(), &resource(kind)),
    };
    let action = format!("list {} in {}", kind.names().plural, namespace.unwrap_or("the cluster"));
    Ok(api.list(params).await.map_err(|error| failed(action, &error))?.items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_object_is_answered_with_what_is_there() {
        let present = ["hello", "httptrigger/hello", "sdep/scores"].map(|it| it.parse().unwrap());
        for (asked, expected) in [
            ("scores", "did you mean seldondeployment/scores?"),
            ("helo", "did you mean function/hello?"),
            ("httptrigger/helo", "did you mean httptrigger/hello?"),
            ("greeter", "has function/hello, httptrigger/hello, seldondeployment/scores"),
        ] {
            let hint = asked.parse::<Target>().unwrap().hint_among(&present);
            assert!(hint.ends_with(expected), "{hint}");
        }
    }

    #[test]
    fn reads_kubectls_spellings_and_nothing_else() {
        for (text, expected) in [
            ("a", Some("function/a")),
            ("fn/a", Some("function/a")),
            ("functions.kubeless.io/a", Some("function/a")),
            ("HTTPTrigger/a.2", Some("httptrigger/a.2")),
            ("cronjobtriggers/a", Some("cronjobtrigger/a")),
            ("pod/a", None),
            ("fn/", None),
            ("fn/..", None),
            ("fn/a/b", None),
            ("a?watch=1", None),
        ] {
            let found = text.parse::<Target>().ok().map(|target| target.to_string());
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }
}
