//! Whether a new revision is due, and which images it gets.

use std::collections::BTreeMap;

use candor_api::revision::{Phase, REQUEST, RESTART, UNDO};
use candor_api::rollout::{DeploymentConfigSpec, ImageTrigger, Stage, StreamTag};
use candor_api::{Code, DeploymentConfig};
use serde_json::{Value, json};

use super::revision::{Controller, Images, annotation};
use super::template::{containers, edit_containers, normalised};
use crate::key::{Key, Resource, items, text};
use crate::plan::{Cause, World};

/// A revision to make.
#[derive(Debug)]
pub(super) struct Due {
    pub(super) number: i64,
    /// For the containers that triggers name: what they are to run, and what their tags hold now.
    pub(super) images: Images,
    pub(super) tagged: Images,
    /// For an undo: the image that each container ran, by its name and its tag.
    pub(super) image_ids: BTreeMap<(String, String), String>,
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

/// The generation at which an operator that ignored edits of images left the config, or 0. Nothing
/// that it held back starts until the spec next changes, so that an upgrade starts no rollout.
pub(super) fn inherited_generation(config: &Value) -> i64 {
    let status = &config["status"];
    let is_ours = status["children"].is_array();
    let observed = status["observedGeneration"].as_i64().filter(|_| is_ours);
    status["inheritedGeneration"].as_i64().or(observed).unwrap_or(0)
}

pub(super) struct Triggers<'a> {
    config: &'a DeploymentConfig,
    world: &'a World<'a>,
    /// The oldest first.
    revisions: &'a [Controller<'a>],
    /// The triggers whose tags have an image.
    resolved: Vec<(ImageTrigger<'a>, &'a str)>,
    /// Those that have none, each with the reason. The automatic ones come first.
    unresolved: Vec<(ImageTrigger<'a>, Outlook)>,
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
                Err(why) => unresolved.push((trigger, why)),
            }
        }
        unresolved.sort_by_key(|(trigger, _)| !trigger.automatic);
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
        let mut unresolved = std::mem::take(&mut self.unresolved).into_iter();
        let undone = self.undone(number);
        let is_edited = self.is_edited(made_from);
        let moved = self.moved();
        let is_requested = requested > newest;
        let is_restart = is_requested && annotation(parent, RESTART).parse() == Ok(number);
        let reads_tags = is_requested && !(is_restart && newest > 0);
        let is_inherited = parent["metadata"]["generation"] == inherited_generation(parent);
        let is_first = newest.max(on_record) == 0;
        let edits = self.image_edits(made_from);
        // As on OpenShift, any image trigger makes a new image a reason to roll out.
        let has_image_trigger = spec.image_triggers().next().is_some();
        let edit = edits.values().next().filter(|_| has_image_trigger);
        let image_change = |image: &str, namespace: Option<&str>| {
            let from = json!({"kind": "DockerImage", "name": image, "namespace": namespace});
            (
                "image change".to_owned(),
                json!({"type": "ImageChange", "imageTrigger": {"from": from}}),
            )
        };

        let (message, cause) = if let Some(earlier) = undone {
            (format!("undo to revision {}", earlier.number), json!({"type": "Manual"}))
        } else if is_restart {
            ("restart".to_owned(), json!({"type": "Manual"}))
        } else if is_requested {
            ("manual change".to_owned(), json!({"type": "Manual"}))
        } else if is_first && spec.awaits_first_request() {
            return Outlook::Blocked(self.not_triggered(0));
        } else if let Some((trigger, image)) = moved.first() {
            image_change(image, trigger.from.namespace)
        } else if let Some(image) = edit.filter(|_| !is_inherited) {
            image_change(image, None)
        } else if on_record > newest
            || (is_edited && spec.has_config_trigger())
            || (is_first && !is_inherited)
        {
            ("config change".to_owned(), json!({"type": "ConfigChange"}))
        } else {
            return match unresolved.next() {
                Some((trigger, why)) if trigger.automatic => why,
                _ if edit.is_some() => Outlook::Blocked(self.edited_before_upgrade()),
                _ if is_edited => Outlook::Blocked(self.not_triggered(newest)),
                _ => Outlook::UpToDate,
            };
        };

        // Only a request reads the tag of a trigger that is not automatic.
        let mut tagged = by_container(self.resolved.iter());
        let mut images = tagged.clone();
        if let Some(earlier) = undone {
            images.extend(self.triggered(earlier.images()));
        } else if !reads_tags {
            images.extend(self.triggered(written(spec)).filter(|it| !self.is_automatic(&it.0)));
            if let Some(last) = self.revisions.last() {
                // An image stays until its own trigger fires, so that an undo outlasts later edits.
                let followed = last.tagged();
                let stays = |name: &String| followed.contains_key(name) || !self.is_automatic(name);
                images.extend(self.triggered(last.images()).filter(|it| stays(&it.0)));
                images.extend(by_container(moved.into_iter()));
                images.extend(self.triggered(edits));
            }
        }
        // A trigger that is made automatic later must find that its tag has yet to be followed.
        tagged.retain(|name, image| self.is_automatic(name) || images.get(name) == Some(image));
        if spec.paused {
            return Outlook::Blocked(self.paused(&message));
        }
        let needs_tag = |trigger: &ImageTrigger<'_>| {
            let reads_tag = undone.is_none() && (trigger.automatic || reads_tags || is_inherited);
            reads_tag || !trigger.containers.iter().all(|name| images.contains_key(name))
        };
        if let Some((_, why)) = unresolved.find(|(trigger, _)| needs_tag(trigger)) {
            return why;
        }
        if let Some(cause) = self.foreign_tag() {
            return Outlook::Blocked(cause);
        }
        let details = json!({"message": message, "causes": [cause]});
        let image_ids = undone.map(super::digests::restorable).unwrap_or_default();
        Outlook::Due(Due { number, images, tagged, image_ids, details })
    }

    /// The images written since the last revision, less those that an automatic trigger overrules.
    fn image_edits(&self, made_from: Option<&DeploymentConfigSpec>) -> Images {
        let Some(before) = made_from.map(written) else { return Images::new() };
        let mut images = written(&self.config.spec);
        images.retain(|name, image| !self.is_automatic(name) && before.get(name) != Some(image));
        images
    }

    fn is_automatic(&self, container: &str) -> bool {
        let automatic = self.config.spec.image_triggers().filter(|trigger| trigger.automatic);
        automatic.flat_map(|trigger| trigger.containers).any(|name| name == container)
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
            _ if newest == 0 && self.config.spec.image_triggers().next().is_some() => {
                "an image trigger with `automatic: false` leaves the first rollout to you"
            }
            _ => "it has no ConfigChange trigger",
        };
        let fix = super::words::command(self.config, "latest");
        Cause::lasting(Code::RolloutNotTriggered, format_args!("{what}, and {why}"), fix)
    }

    fn edited_before_upgrade(&self) -> Cause {
        let [pause, resume] = ["pause", "resume"].map(|it| super::words::command(self.config, it));
        Cause::lasting(
            Code::RolloutNotTriggered,
            "an image was edited before Candor was upgraded, and an upgrade starts no rollout",
            format_args!("any change of the spec rolls it out, such as: {pause} && {resume}"),
        )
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

/// The template's own images. A container that a trigger names may have none.
fn written(spec: &DeploymentConfigSpec) -> Images {
    let pairs = containers(&spec.template).map(|it| (text(it, "/name"), text(it, "/image").trim()));
    let named = pairs.filter(|(_, image)| !image.is_empty());
    named.map(|(name, image)| (name.to_owned(), image.to_owned())).collect()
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
