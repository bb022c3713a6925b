//! Whether a new revision is due, and which images it gets.

use std::collections::BTreeMap;

use candor_api::revision::{Phase, REQUEST, UNDO};
use candor_api::rollout::{DeploymentConfigSpec, ImageTrigger, Stage, StreamTag};
use candor_api::{Code, DeploymentConfig};
use serde_json::{Value, json};

use super::revision::{Controller, Images, annotation};
use super::template::{edit_containers, normalised};
use crate::key::{Key, Resource, items, text};
use crate::plan::{Cause, World};

/// A revision to make.
#[derive(Debug)]
pub(super) struct Due {
    pub(super) number: i64,
    /// For the containers that triggers name: what they are to run, and what their tags hold now.
    pub(super) images: Images,
    pub(super) tagged: Images,
    /// As in `status.details`.
    pub(super) details: Value,
}

#[derive(Debug)]
pub(super) enum Outlook {
    UpToDate,
    Due(Due),
    /// A stream has yet to answer.
    Awaits(String),
    Blocked(Cause),
}

pub(super) fn stream_key(config: &DeploymentConfig, tag: StreamTag<'_>) -> Key {
    Resource::IMAGE_STREAM.key(tag.namespace.or(config.namespace()).unwrap_or_default(), tag.stream)
}

pub(super) struct Triggers<'a> {
    config: &'a DeploymentConfig,
    world: &'a World<'a>,
    /// The oldest first.
    revisions: &'a [Controller<'a>],
    /// The triggers whose tags have an image.
    resolved: Vec<(ImageTrigger<'a>, &'a str)>,
    /// The first that has none, an automatic one if there is such: whether it is, and why.
    unresolved: Option<(bool, Outlook)>,
}

impl<'a> Triggers<'a> {
    pub(super) fn read(
        config: &'a DeploymentConfig,
        world: &'a World<'a>,
        revisions: &'a [Controller<'a>],
    ) -> Self {
        let (mut resolved, mut unresolved) = (Vec::new(), Vec::new());
        for trigger in config.spec.image_triggers() {
            match resolve(config, world, trigger.from) {
                Ok(image) => resolved.push((trigger, image)),
                Err(why) => unresolved.push((trigger.automatic, why)),
            }
        }
        let unresolved = unresolved.into_iter().min_by_key(|(is_automatic, _)| !is_automatic);
        Self { config, world, revisions, resolved, unresolved }
    }

    pub(super) fn observed_tags(&self) -> BTreeMap<String, &'a str> {
        self.resolved.iter().map(|(trigger, image)| (trigger.from.to_string(), *image)).collect()
    }

    /// `made_from` is the spec of the last revision.
    pub(super) fn outlook(mut self, made_from: Option<&DeploymentConfigSpec>) -> Outlook {
        let (spec, parent) = (&self.config.spec, self.world.parent);
        let newest = self.revisions.last().map_or(0, |last| last.number);
        let on_record = parent["status"]["latestVersion"].as_i64().unwrap_or(0);
        let requested = annotation(parent, REQUEST).parse::<i32>().map_or(0, i64::from);
        // The latest revision is made again if someone has deleted it.
        let number = (newest + 1).max(on_record).max(requested);
        let undone = self.undone(number);
        let is_edited = self.is_edited(made_from);
        let moved = self.moved();

        let (message, cause) = if let Some(earlier) = undone {
            (format!("undo to revision {}", earlier.number), json!({"type": "Manual"}))
        } else if requested > newest {
            ("manual change".to_owned(), json!({"type": "Manual"}))
        } else if let Some((trigger, image)) = moved.first() {
            let from =
                json!({"kind": "DockerImage", "name": image, "namespace": trigger.from.namespace});
            (
                "image change".to_owned(),
                json!({"type": "ImageChange", "imageTrigger": {"from": from}}),
            )
        } else if on_record > newest || (is_edited && spec.has_config_trigger()) {
            ("config change".to_owned(), json!({"type": "ConfigChange"}))
        } else {
            return match self.unresolved.take() {
                Some((true, why)) => why,
                _ if is_edited => Outlook::Blocked(self.not_triggered(newest)),
                _ => Outlook::UpToDate,
            };
        };

        let tagged = by_container(self.resolved.iter());
        let mut images = tagged.clone();
        if let Some(earlier) = undone {
            images.extend(self.triggered(earlier.images()));
        } else if let Some(last) = self.revisions.last().filter(|_| requested <= newest) {
            // An image stays until its own trigger fires, so that an undo outlasts later edits.
            let followed = last.tagged();
            images.extend(self.triggered(last.images()).filter(|it| followed.contains_key(&it.0)));
            images.extend(by_container(moved.into_iter()));
        }
        let mut containers = spec.image_triggers().flat_map(|trigger| trigger.containers);
        let needs_no_tag = undone.is_some() && containers.all(|name| images.contains_key(name));
        if spec.paused {
            return Outlook::Blocked(self.paused(&message));
        }
        if let Some((_, why)) = self.unresolved.take().filter(|_| !needs_no_tag) {
            return why;
        }
        if let Some(cause) = self.foreign_tag() {
            return Outlook::Blocked(cause);
        }
        let details = json!({"message": message, "causes": [cause]});
        Outlook::Due(Due { number, images, tagged, details })
    }

    fn undone(&self, number: i64) -> Option<Controller<'a>> {
        let (new, earlier) = annotation(self.world.parent, UNDO).split_once('=')?;
        let earlier = earlier.parse::<i64>().ok().filter(|_| new.parse() == Ok(number))?;
        self.revisions.iter().find(|revision| revision.number == earlier).copied()
    }

    /// The automatic triggers whose tags have changed since the last revision was made.
    fn moved(&self) -> Vec<&(ImageTrigger<'a>, &'a str)> {
        let mut known = self.revisions.last().map(|last| last.images()).unwrap_or_default();
        known.extend(self.revisions.last().into_iter().flat_map(|last| last.tagged()));
        let has_moved = |(trigger, image): &&(ImageTrigger<'_>, &str)| {
            let differs = |name| known.get(name).is_none_or(|known: &String| known != image);
            trigger.automatic && trigger.containers.iter().any(differs)
        };
        self.resolved.iter().filter(has_moved).collect()
    }

    /// A changed strategy counts only after a failure, where it is likely to be a mended hook.
    fn is_edited(&self, made_from: Option<&DeploymentConfigSpec>) -> bool {
        let (spec, Some(made_from)) = (&self.config.spec, made_from) else { return true };
        let comparable = |template: &Value| {
            let mut template = template.clone();
            edit_containers(&mut template, |container| {
                if self.is_triggered(text(container, "/name")) {
                    container["image"].take();
                }
            });
            normalised(&template)
        };
        let strategies = || [spec, made_from].map(|it| normalised(&json!(it.strategy)));
        let has_failed = self.revisions.last().is_some_and(|it| it.record().phase == Phase::Failed);
        comparable(&spec.template) != comparable(&made_from.template)
            || (has_failed && spec.has_config_trigger() && matches!(strategies(), [a, b] if a != b))
    }

    fn is_triggered(&self, container: &str) -> bool {
        let mut names = self.config.spec.image_triggers().flat_map(|trigger| trigger.containers);
        names.any(|name| name == container)
    }

    fn triggered(&self, images: Images) -> impl Iterator<Item = (String, String)> {
        images.into_iter().filter(|(container, _)| self.is_triggered(container))
    }

    fn not_triggered(&self, newest: i64) -> Cause {
        let what = match newest {
            0 => "it has never been rolled out".to_owned(),
            _ => format!("its template has changed since revision {newest}"),
        };
        let why = match self.config.spec.triggers.as_deref() {
            Some([]) => "`triggers: []` leaves every rollout to you",
            _ => "it has no ConfigChange trigger",
        };
        let fix = super::words::command(self.config, "latest");
        Cause::lasting(Code::RolloutNotTriggered, format_args!("{what}, and {why}"), fix)
    }

    fn paused(&self, change: &str) -> Cause {
        let summary = format!("it is paused, so a new revision waits ({change})");
        Cause::lasting(Code::RolloutPaused, summary, super::words::command(self.config, "resume"))
    }

    /// The operator would be writing where the config's author may have no right to.
    fn foreign_tag(&self) -> Option<Cause> {
        let hooks = Stage::ALL.into_iter().filter_map(|it| self.config.spec.strategy.hook(it));
        let mut tags = hooks.flat_map(|hook| &hook.tag_images).map(|it| it.to.stream_tag());
        let tag =
            tags.find(|tag| tag.namespace.is_some() && tag.namespace != self.config.namespace())?;
        Some(Cause::lasting(
            Code::InvalidSpec,
            format_args!("a tagImages hook would set {tag}, which is in another namespace"),
            "tag a stream of this namespace, or run `candor tag` from your pipeline",
        ))
    }
}

fn by_container<'t>(triggers: impl Iterator<Item = &'t (ImageTrigger<'t>, &'t str)>) -> Images {
    let pairs = triggers.flat_map(|(trigger, image)| {
        trigger.containers.iter().map(|name| (name.clone(), (*image).to_owned()))
    });
    pairs.collect()
}

fn resolve<'a>(
    config: &DeploymentConfig,
    world: &'a World<'_>,
    tag: StreamTag<'_>,
) -> Result<&'a str, Outlook> {
    let key = stream_key(config, tag);
    let set = format!("candor tag IMAGE {}:{} -n {}", tag.stream, tag.tag, key.namespace);
    let blocked = |why: &str, fix: &str| {
        let summary = format!("its trigger waits for the image {tag}, but {why}");
        Err(Outlook::Blocked(Cause::lasting(Code::ImageTriggerUnresolved, summary, fix)))
    };
    if Some(&*key.namespace) != config.namespace() && !world.settings.shares_streams(&key.namespace)
    {
        return blocked(
            &format!("the namespace {} does not share its image streams", key.namespace),
            "name a stream of this namespace, or have an administrator add that one to the setting shared-namespaces",
        );
    }
    let Some(stream) = world.get(&key) else { return blocked(&format!("there is no {key}"), &set) };
    let state = items(stream, "/status/tags").iter().find(|it| it["tag"] == tag.tag);
    let state = state.unwrap_or(&Value::Null);
    let awaits =
        || Err(Outlook::Awaits(format!("its trigger is waiting for {tag} to be looked up")));
    if stream["status"]["observedGeneration"] != stream["metadata"]["generation"]
        || state["pending"] == true
    {
        return awaits();
    }
    let ready = items(stream, "/status/conditions").iter().find(|it| it["type"] == "Ready");
    let invalid = ready.filter(|ready| ready["reason"] == Code::InvalidSpec.as_str());
    let trouble = items(state, "/conditions").first().or(invalid);
    let is_followed = |it: &Value| it["name"] == tag.tag && !it["from"].is_null();
    match (text(state, "/items/0/dockerImageReference"), trouble) {
        ("", Some(trouble)) => {
            let message = text(trouble, "/message");
            let (why, fix) = message.rsplit_once("; fix: ").unwrap_or((message, &set));
            blocked(why, fix)
        }
        ("", None) if items(stream, "/spec/tags").iter().any(is_followed) => awaits(),
        ("", None) => blocked(&format!("{key} has no such tag"), &set),
        (image, _) => Ok(image),
    }
}
