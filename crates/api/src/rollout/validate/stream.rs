//! The rules of an ImageStream, and of references to its tags.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::decode::Spec;
use crate::problem::{absent, no_effect};
use crate::rollout::{ImageStreamSpec, Reference, ReferenceKind, Tag};
use crate::{FieldPath, Problem, names, quoted};

const MAX_TAGS: usize = 1000;
const INSECURE: &str = "openshift.io/image.insecureRepository";
const ALLOW_HTTP: &str =
    "only an administrator can allow plain HTTP, in the setting allowed-registries";

impl Spec for ImageStreamSpec {
    fn validate(&self, problems: &mut Vec<Problem>) {
        if self.lookup_policy.local {
            let hint = "give the container a full image name, or an ImageChange trigger";
            problems.push(no_effect("spec.lookupPolicy.local".into(), hint));
        }
        if self.docker_image_repository.is_some() {
            let hint = "list each tag under `tags`, or set one with `candor tag IMAGE STREAM:TAG`";
            problems.push(no_effect("spec.dockerImageRepository".into(), hint));
        }
        if self.tags.len() > MAX_TAGS {
            let problem =
                Problem::error("spec.tags", format!("a stream has up to {MAX_TAGS} tags"));
            return problems.push(problem.hint("remove those that no trigger follows"));
        }
        let mut seen = BTreeSet::new();
        for (index, tag) in self.tags.iter().enumerate() {
            let path = FieldPath::from("spec.tags").index(index);
            problems.extend(match tag.name.as_str() {
                "" => Some(absent(path.key("name"), "name the tag, as in `latest`")),
                name if !seen.insert(name) => {
                    let message = format!("two tags are named {}", quoted(name));
                    Some(Problem::error(path.key("name"), message).hint("remove one"))
                }
                name => names::TAG.check(path.key("name"), name),
            });
            check_source(tag, &path, problems);
            warn_of_unused(tag, &path.key("importPolicy"), problems);
        }
    }

    fn validate_with(&self, metadata: &ObjectMeta, problems: &mut Vec<Problem>) {
        if metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(INSECURE))
            .is_some_and(|it| it == "true")
        {
            problems
                .push(no_effect(FieldPath::from("metadata.annotations").key(INSECURE), ALLOW_HTTP));
        }
    }
}

fn warn_of_unused(tag: &Tag, path: &FieldPath, problems: &mut Vec<Problem>) {
    let policy = &tag.import_policy;
    if policy.insecure {
        problems.push(no_effect(path.key("insecure"), ALLOW_HTTP));
    }
    let is_looked_up = !tag.reference
        && tag.from.as_ref().is_some_and(|from| from.kind == ReferenceKind::DockerImage);
    if policy.scheduled && !is_looked_up {
        let hint = "only a tag from a `DockerImage`, without `reference`, is looked up";
        problems.push(no_effect(path.key("scheduled"), hint));
    }
    // OpenShift writes `Legacy` into every export.
    if policy.import_mode.as_deref().is_some_and(|it| !["Legacy", "PreserveOriginal"].contains(&it))
    {
        problems.push(no_effect(path.key("importMode"), "a tag always keeps every platform"));
    }
}

fn check_source(tag: &Tag, path: &FieldPath, problems: &mut Vec<Problem>) {
    if tag.reference_policy.r#type.as_deref() == Some("Local") {
        let hint = "there is no internal registry: the nodes pull from the image's own";
        problems.push(no_effect(path.key("referencePolicy"), hint));
    }
    let (Some(from), path) = (&tag.from, path.key("from")) else { return };
    match from.kind {
        _ if from.name.is_empty() => {
            problems.push(absent(path.key("name"), "name an image, or another tag"));
        }
        ReferenceKind::DockerImage => {
            problems.extend(names::IMAGE.check(path.key("name"), &from.name));
        }
        ReferenceKind::ImageStreamTag if from.name.contains(':') => {
            check_reference(from, &path, problems);
        }
        ReferenceKind::ImageStreamTag => problems.extend(
            names::TAG
                .check(path.key("name"), &from.name)
                .map(|problem| problem.hint("an image in a registry needs `kind: DockerImage`")),
        ),
        ReferenceKind::ImageStream | ReferenceKind::ImageStreamImage => {
            let hint = "name the image by its registry and digest, with `kind: DockerImage`";
            problems.push(no_effect(path, hint));
        }
    }
}

/// Checks a reference to `STREAM:TAG`.
pub(super) fn check_reference(to: &Reference, path: &FieldPath, problems: &mut Vec<Problem>) {
    let (named, name) = (to.stream_tag(), path.key("name"));
    if to.name.is_empty() {
        return problems.push(absent(name, "write STREAM:TAG"));
    }
    let stream = names::STREAM.check(name.clone(), named.stream);
    problems.extend(stream.or_else(|| names::TAG.check(name, named.tag)));
    problems
        .extend(named.namespace.and_then(|it| names::NAMESPACE.check(path.key("namespace"), it)));
}
