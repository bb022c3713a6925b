//! `candor tag`: points a tag of an ImageStream at an image.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use candor_api::rollout::{DELETED_TAGS, StreamTag};
use candor_api::{Kind, quoted};
use candor_registry::Image;
use kube::api::DynamicObject;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use crate::cluster::{self, Cluster, Look, Phase, State, TagStatus, Target, failed, parse_name};
use crate::delivery::{self, STANDING_MANAGER};
use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
#[command(
    override_usage = "candor tag [OPTIONS] SOURCE STREAM:TAG\n       candor tag --delete STREAM:TAG",
    after_help = "\
Examples:
  candor tag registry.example.com/team/shop:1.4 shop:latest
  candor tag docker.io/library/nginx:stable nginx:stable --scheduled
  candor tag staging/shop:latest shop:latest -n prod

Creates the stream if it is absent, and prints the image by its digest. The same command again
asks the registry again. Exits with 1 if the image cannot be found; the tag then keeps its last one."
)]
pub(crate) struct Tag {
    /// An image in a registry, or [NAMESPACE/]STREAM:TAG
    #[arg(value_name = "SOURCE", required_unless_present = "delete")]
    from: Option<String>,

    /// The tag to set
    #[arg(value_name = "STREAM:TAG", required_unless_present = "delete")]
    to: Option<Name>,

    /// What SOURCE is [default: a stream's tag if there is such a stream, else an image]
    #[arg(long, value_name = "KIND")]
    source: Option<SourceKind>,

    /// Keep following the source's tag, in place of copying its present image
    #[arg(long, conflicts_with_all = ["scheduled", "reference"])]
    alias: bool,

    /// Ask the registry again from time to time
    #[arg(long)]
    scheduled: bool,

    /// Use the image's name as it is, and ask no registry
    #[arg(long, conflicts_with = "scheduled")]
    reference: bool,

    /// Remove this tag, with its history
    #[arg(short, long, value_name = "STREAM:TAG", conflicts_with_all = ["from", "source", "alias", "scheduled", "reference"])]
    delete: Option<Name>,

    /// How long to wait for the digest; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = delivery::parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum SourceKind {
    #[value(alias = "dockerimage")]
    Docker,
    #[value(name = "imagestreamtag", alias = "istag")]
    StreamTag,
}

/// `[NAMESPACE/]STREAM[:TAG]`.
#[derive(Clone, Debug)]
struct Name {
    namespace: Option<String>,
    stream: String,
    tag: String,
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').map_or((None, text), |(a, b)| (Some(a), b));
        let StreamTag { stream, tag, .. } = StreamTag::parse(name);
        if namespace.is_some_and(|it| it.contains(['.', ':']) || it == "localhost") {
            return Err(format!(
                "{} names a registry, where a stream's tag is meant",
                quoted(text)
            ));
        }
        tag.parse::<candor_registry::Tag>().map_err(|error| error.to_string())?;
        let namespace = namespace.map(parse_name).transpose()?;
        Ok(Self { namespace, stream: parse_name(stream)?, tag: tag.to_owned() })
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { namespace, stream, tag } = self;
        StreamTag { namespace: namespace.as_deref(), stream, tag }.fmt(f)
    }
}

impl Tag {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let Some(to) = self.to.as_ref().or(self.delete.as_ref()) else { return Ok(()) };
        let client = self.cluster.connect().await?;
        // As with oc, -n is the namespace of whichever name has none.
        let home = client.default_namespace().to_owned();
        let mut cluster = self.cluster.clone();
        cluster.namespace = Some(to.namespace.clone().unwrap_or_else(|| home.clone()));
        let client = cluster.connect().await?;
        let target = Target::new(Kind::ImageStream, &to.stream);
        let Some(from) = &self.from else { return delete(&client, &target, to).await };

        let wish = json!({
            "from": self.origin(&client, &home, from).await?,
            "reference": self.reference.then_some(true),
            "importPolicy": {"scheduled": self.scheduled.then_some(true)},
        });
        let new =
            DynamicObject::new(&to.stream, &cluster::resource(Kind::ImageStream)).data(json!({}));
        let change = |stream: &mut DynamicObject| set(stream, &to.tag, &wish);
        let written = target.edit(&client, STANDING_MANAGER, Some(new), change).await?;
        if self.timeout.is_zero() {
            return Ok(());
        }
        let look = async || outcome(&target.get(&client).await?, &written, to);
        output::result(cluster::until(self.timeout, look).await?)
    }

    /// The tag's `from`.
    async fn origin(&self, client: &Client, home: &str, from: &str) -> Result<Value, Failure> {
        let image = |name: &str| json!({"kind": "DockerImage", "name": name});
        let Some((name, stream)) = self.stream(client, home, from).await? else {
            from.parse::<Image>().map_err(Failure::unable)?;
            return Ok(image(from));
        };
        if self.scheduled || self.reference {
            return Err(Failure::unable(format!(
                "--scheduled and --reference are for images, and {name} is a stream's tag\n  hint: follow it with --alias, or add --source docker"
            )));
        }
        if self.alias {
            let namespace = stream.namespace().filter(|it| it != client.default_namespace());
            let name = format!("{}:{}", name.stream, name.tag);
            return Ok(json!({"kind": "ImageStreamTag", "name": name, "namespace": namespace}));
        }
        TagStatus::of(&stream, &name.tag).and_then(TagStatus::image).map(image).ok_or_else(|| {
            Failure::workload(format!(
                "the tag {name} has no image\n  hint: if an image on Docker Hub is meant, add --source docker"
            ))
        })
    }

    /// The stream that the source names, if it names one.
    async fn stream(
        &self,
        client: &Client,
        home: &str,
        from: &str,
    ) -> Result<Option<(Name, DynamicObject)>, Failure> {
        let is_meant = self.alias || self.source == Some(SourceKind::StreamTag);
        let name = match from.parse::<Name>() {
            _ if self.source == Some(SourceKind::Docker) && self.alias => {
                return Err(Failure::unable(
                    "--alias is for a stream's tag\n  hint: follow an image with --scheduled",
                ));
            }
            _ if self.source == Some(SourceKind::Docker) => return Ok(None),
            Ok(name) => name,
            Err(error) if is_meant => return Err(Failure::unable(error)),
            Err(_) => return Ok(None),
        };
        match cluster::streams(client, name.namespace.as_deref().unwrap_or(home))
            .get(&name.stream)
            .await
        {
            Ok(stream) => Ok(Some((name, stream))),
            Err(kube::Error::Api(status)) if status.code == 404 && !is_meant => Ok(None),
            // To go on to Docker Hub would be to trust whoever has that name there.
            Err(error) if !is_meant => Err(failed(
                format!(
                    "tell whether {name} is a stream's tag (for an image, add --source docker)"
                ),
                &error,
            )),
            Err(error) => Err(failed(format!("read the stream of {name}"), &error)),
        }
    }
}

/// Merges `wish` into the tag, with a generation that has the operator look it up afresh.
fn set(stream: &mut DynamicObject, tag: &str, wish: &Value) -> Result<(), Failure> {
    let answered = TagStatus::of(stream, tag).and_then(TagStatus::generation);
    let earlier = answered.max(stream.metadata.generation);
    let tags = tags(stream)?;
    let place = tags.iter().position(|it| it["name"] == tag).unwrap_or(tags.len());
    if place == tags.len() {
        tags.push(json!({"name": tag}));
    }
    let entry = &mut tags[place];
    let generation = earlier.max(entry["generation"].as_i64()).unwrap_or(0).saturating_add(1);
    json_patch::merge(entry, &json!({"from": null, "generation": generation}));
    json_patch::merge(entry, wish);
    let problems = candor_api::decode(&json!(stream)).problems;
    match problems.iter().find(|problem| problem.is_error()) {
        Some(problem) => Err(malformed(stream, problem)),
        None => Ok(()),
    }
}

fn tags(stream: &mut DynamicObject) -> Result<&mut Vec<Value>, Failure> {
    let failure = malformed(stream, "spec.tags is not a list");
    if stream.data["spec"]["tags"].is_null() {
        json_patch::merge(&mut stream.data, &json!({"spec": {"tags": []}}));
    }
    stream.data["spec"]["tags"].as_array_mut().ok_or(failure)
}

fn malformed(stream: &DynamicObject, problem: impl Display) -> Failure {
    Failure::workload(format!("imagestream/{} is left as it is: {problem}", stream.name_any()))
}

/// The tag's image, once the operator has answered what was `written`.
fn outcome(
    stream: &DynamicObject,
    written: &DynamicObject,
    to: &Name,
) -> Result<Look<String>, Failure> {
    let from = |stream: &DynamicObject| {
        let mut tags = stream.data["spec"]["tags"].as_array()?.iter();
        tags.find(|it| it["name"] == *to.tag).map(|it| it["from"].clone())
    };
    if from(stream) != from(written) {
        return Err(Failure::workload(format!("someone else has changed the tag {to} meanwhile")));
    }
    let state = State::of(stream);
    let is_current = |status: &TagStatus| state.phase != Phase::Pending && !status.is_pending();
    let status = TagStatus::of(stream, &to.tag).filter(is_current);
    if let Some((code, message)) = status.and_then(TagStatus::failure) {
        let (message, fix) =
            message.rsplit_once("; fix: ").unwrap_or((message, "see `candor why`"));
        return Err(Failure::workload(format!(
            "the tag {to} cannot be set: {message}  [{code}]\n  fix: {fix}"
        )));
    }
    Ok(match status.and_then(TagStatus::image) {
        Some(image) => Look::Done(image.to_owned()),
        None => Look::Awaiting(format!("the image of {to}: {}", state.summary())),
    })
}

async fn delete(client: &Client, target: &Target, name: &Name) -> Result<(), Failure> {
    let change = |stream: &mut DynamicObject| {
        let is_recorded = |tag: &&str| TagStatus::of(stream, tag).is_some();
        let earlier =
            stream.annotations().get(DELETED_TAGS).into_iter().flat_map(|it| it.split(','));
        let others = earlier.filter(|tag| *tag != name.tag).filter(is_recorded);
        let deleted = Vec::from_iter(others.chain([name.tag.as_str()])).join(",");
        let was_recorded = is_recorded(&name.tag.as_str());
        if tags(stream)?.extract_if(.., |it| it["name"] == *name.tag).count() == 0 && !was_recorded
        {
            return Err(Failure::workload(format!("{target} has no tag {}", name.tag)));
        }
        stream.annotations_mut().insert(DELETED_TAGS.into(), deleted);
        Ok(())
    };
    target.edit(client, STANDING_MANAGER, None, change).await?;
    output::result(format!("the tag {name} is deleted"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_with_a_registry_is_never_taken_for_a_streams_tag() {
        for (text, expected) in [
            ("shop", Some("shop:latest")),
            ("staging/shop:V1.2", Some("staging/shop:V1.2")),
            ("registry.example/shop:1", None),
            ("localhost/shop", None),
            ("host:5000/shop", None),
            ("a/b/c", None),
            ("shop:", None),
            ("shop:a,b", None),
            ("shop@sha256:00", None),
        ] {
            let found = text.parse::<Name>().ok().map(|name| name.to_string());
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn setting_a_tag_keeps_the_rest_and_outbids_every_generation() {
        let from = json!({"kind": "DockerImage", "name": "a"});
        let old = json!({"kind": "ImageStreamTag", "name": "b:1", "namespace": "c"});
        let stream = json!({
            "apiVersion": "image.openshift.io/v1", "kind": "ImageStream",
            "metadata": {"name": "shop", "generation": 2},
            "spec": {"tags": [{"name": "1"}, {"name": "live", "from": old, "annotations": {"a": "b"}}]},
            "status": {"tags": [{"tag": "live", "request": {"generation": 7}}]},
        });
        let mut stream = serde_json::from_value(stream).unwrap();
        set(&mut stream, "live", &json!({"from": from})).unwrap();
        let live =
            json!({"name": "live", "from": from, "annotations": {"a": "b"}, "generation": 8});
        assert_eq!(stream.data["spec"]["tags"], json!([{"name": "1"}, live]));

        stream.data["spec"] = json!({"tags": "live"});
        assert!(set(&mut stream, "live", &json!({"from": from})).is_err());
    }
}
