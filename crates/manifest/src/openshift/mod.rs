//! OpenShift's own kinds, on a cluster that lacks them.

mod allow_list;
pub(crate) mod rbac;
pub(crate) mod route;
mod route_check;

use std::borrow::Cow;

use candor_api::{FieldPath, Problem, quoted};

use crate::node::Node;

/// What becomes of an object.
#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Served,
    Ingress,
    Rbac,
    /// With what to do instead.
    Skipped(&'static str),
}

/// Each group, at version `v1`, with kinds of it.
const KINDS: [(&str, &[&str], Fate); 12] = [
    ("apps.openshift.io", &["DeploymentConfig"], Fate::Served),
    ("image.openshift.io", &["ImageStream"], Fate::Served),
    ("route.openshift.io", &["Route"], Fate::Ingress),
    (
        "authorization.openshift.io",
        &["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"],
        Fate::Rbac,
    ),
    (
        "build.openshift.io",
        &["BuildConfig", "Build"],
        Fate::Skipped("build and push the image in CI, then run `candor tag IMAGE STREAM:TAG`"),
    ),
    (
        "image.openshift.io",
        &["ImageStreamTag", "ImageStreamImage", "ImageStreamImport", "ImageStreamMapping", "Image"],
        Fate::Skipped("list the tag in its ImageStream, or run `candor tag IMAGE STREAM:TAG`"),
    ),
    (
        "template.openshift.io",
        &["Template", "TemplateInstance"],
        Fate::Skipped("put the Template in a file of its own, and deploy that"),
    ),
    ("project.openshift.io", &["Project", "ProjectRequest"], Fate::Skipped("write a Namespace")),
    (
        "security.openshift.io",
        &["SecurityContextConstraints"],
        Fate::Skipped("set the namespace's Pod Security level"),
    ),
    (
        "network.openshift.io",
        &["EgressNetworkPolicy"],
        Fate::Skipped("write a NetworkPolicy: until then, egress is not limited"),
    ),
    (
        "oauth.openshift.io",
        &["OAuthClient"],
        Fate::Skipped("register it with your identity provider"),
    ),
    ("console.openshift.io", &["ConsoleLink"], Fate::Skipped("remove it: there is no console")),
];

/// Annotations on ordinary objects, the group of the controller that acts on each, and a way round.
const ANNOTATIONS: [(&str, &str, &str); 6] = [
    (
        "route.openshift.io/termination",
        "route.openshift.io",
        "write `spec.tls`, and your ingress controller's annotations",
    ),
    (
        "alpha.image.policy.openshift.io/resolve-names",
        "build.openshift.io",
        "name the image in full, with its registry",
    ),
    ("service.alpha.openshift.io/serving-cert-secret-name", "operator.openshift.io", MAKE_SECRET),
    ("service.beta.openshift.io/serving-cert-secret-name", "operator.openshift.io", MAKE_SECRET),
    (
        "service.beta.openshift.io/inject-cabundle",
        "operator.openshift.io",
        "write the CA's certificate into the object yourself",
    ),
    (
        "image.openshift.io/triggers",
        "build.openshift.io",
        "name the image in the pod: only a DeploymentConfig follows a stream",
    ),
];
const MAKE_SECRET: &str = "create that TLS Secret yourself, or with cert-manager";

pub(crate) struct Recognised<'a> {
    /// With its group, if it had the `apiVersion: v1` of OpenShift 3.
    pub(crate) object: Cow<'a, Node>,
    pub(crate) group: &'static str,
    pub(crate) fate: Fate,
}

pub(crate) fn recognise(object: &Node) -> Option<Recognised<'_>> {
    let (kind, written) = (object.text_of("kind")?, object.get("apiVersion")?);
    let &(group, _, fate) = KINDS.iter().find(|(_, kinds, _)| kinds.contains(&kind))?;
    let (mut object, current) = (Cow::Borrowed(object), format!("{group}/v1"));
    match written.text()? {
        "v1" => object.to_mut().set("apiVersion", written.derive_text(current)),
        version if version == current => {}
        _ => return None,
    }
    Some(Recognised { object, group, fate })
}

/// A kind such as `template` would otherwise pass for one that some other controller serves.
pub(crate) fn misspelt(object: &Node) -> Option<Problem> {
    let (written, version) = (object.text_of("kind")?, object.text_of("apiVersion")?);
    let letters = written.trim_matches(|c: char| !c.is_alphanumeric());
    let groups =
        KINDS.iter().filter(|it| version == "v1" || version.strip_suffix("/v1") == Some(it.0));
    let meant = groups.flat_map(|it| it.1).find(|kind| kind.eq_ignore_ascii_case(letters))?;
    let problem = Problem::error("kind", format!("there is no kind {}", quoted(written)));
    (*meant != written).then(|| problem.hint(format!("did you mean `{meant}`?")))
}

pub(crate) fn skipped(object: &Node, hint: &str) -> Problem {
    let kind = object.text_of("kind").unwrap_or_default();
    Problem::warning("kind", format!("this {kind} is skipped: only OpenShift has the kind"))
        .hint(hint)
}

/// OpenShift's router honours its allow-list on an Ingress too. Any other would let everyone in.
pub(crate) fn unguarded_ingress(object: &Node) -> Option<(&'static str, Problem)> {
    let metadata = object.get("metadata").filter(|_| object.text_of("kind") == Some("Ingress"))?;
    let key = allow_list::key_in(&metadata.get("annotations")?.to_json())?;
    let path = FieldPath::from("metadata.annotations").key(key);
    let problem =
        Problem::warning(path, "this Ingress is skipped: only OpenShift enforces its allow-list");
    Some((
        "route.openshift.io",
        problem.hint("write your ingress controller's annotation in place of this one"),
    ))
}

/// A warning for each annotation that needs OpenShift, with the group that would show it is there.
pub(crate) fn idle_annotations(object: &Node) -> impl Iterator<Item = (&'static str, Problem)> {
    let annotations = object.get("metadata").and_then(|it| it.get("annotations"));
    let present = ANNOTATIONS
        .into_iter()
        .filter(move |it| annotations.is_some_and(|all| all.get(it.0).is_some()));
    present.map(|(key, group, hint)| (group, idle_annotation(key, hint)))
}

fn idle_annotation(key: &str, hint: &str) -> Problem {
    let path = FieldPath::from("metadata.annotations").key(key);
    Problem::warning(path, "only OpenShift acts on this annotation").hint(hint)
}
