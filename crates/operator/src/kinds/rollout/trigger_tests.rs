//! Which revision a trigger that is not automatic starts, and with which image.

use candor_api::revision::{REQUEST, RESTART, UNDO};
use candor_api::{Served, Settings};

use super::state::Record;
use super::*;

struct Story {
    config: Value,
    tag: Option<&'static str>,
    revisions: Vec<Value>,
}

impl Story {
    fn new(image: &str, last_triggered: Option<&str>, has_config_trigger: bool) -> Self {
        let params = json!({"containerNames": ["web"], "from": {"name": "shop:live"}, "lastTriggeredImage": last_triggered});
        let mut triggers = vec![json!({"type": "ImageChange", "imageChangeParams": params})];
        triggers.extend(has_config_trigger.then(|| json!({"type": "ConfigChange"})));
        let pod = json!({"containers": [{"name": "web", "image": image}]});
        let config = json!({
            "apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig",
            "metadata": {"name": "shop", "namespace": "store", "uid": "7", "generation": 1},
            "spec": {"replicas": 0, "triggers": triggers, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod}},
        });
        Self { config, tag: Some("tagged:1"), revisions: Vec::new() }
    }

    fn edit(&mut self, field: &str, value: &str) -> &mut Self {
        self.config["spec"]["template"]["spec"]["containers"][0][field] = json!(value);
        let generation = &mut self.config["metadata"]["generation"];
        *generation = json!(generation.as_i64().unwrap() + 1);
        self
    }

    fn annotate(&mut self, name: &str, value: &str) -> &mut Self {
        self.config["metadata"]["annotations"][name] = json!(value);
        self
    }

    /// The image of the revision that starts, or the code of what holds it back, or nothing.
    fn look(&mut self) -> String {
        let Some(Served::DeploymentConfig(config)) = candor_api::decode(&self.config).object else {
            panic!()
        };
        let settings = Settings::default();
        let mut world = World::new("", &settings, &self.config, jiff::Timestamp::UNIX_EPOCH);
        let stream = self.tag.map(|image| json!({"status": {"tags": [{"tag": "live", "items": [{"dockerImageReference": image}]}]}}));
        world.observed.insert(Resource::IMAGE_STREAM.key("store", "shop"), Vec::from_iter(stream));
        world.answers.family = Some(self.revisions.clone());
        let mut plan = config.plan(&world);
        assert_eq!(plan.need, None);
        self.config["status"] = Value::Object(plan.status);
        let Some(Child { key, wish: Wish::Create(body) }) = plan.children.pop() else {
            return plan.obstacle.map(|cause| cause.code.to_string()).unwrap_or_default();
        };
        let made = crate::apply::complete(&key, &body, Resource::DEPLOYMENT_CONFIG, &self.config);
        let complete = Record { phase: Phase::Complete, ..Record::new(0) };
        let patch = Controller::of("shop", &made).unwrap().patch(complete, None);
        self.revisions.push(crate::json::merged(patch, made));
        text(&body, "/spec/template/spec/containers/0/image").to_owned()
    }
}

#[test]
fn the_first_revision_waits_for_a_request_unless_the_config_is_an_export() {
    for (image, last_triggered, expected) in [
        (" ", None, "RolloutNotTriggered"),
        ("own:1", None, "RolloutNotTriggered"),
        (" ", Some("bad:2"), "RolloutNotTriggered"),
        ("good:1", Some("bad:2"), "good:1"),
    ] {
        for (has_config_trigger, tag) in
            [(true, Some("bad:2")), (false, Some("bad:2")), (true, None)]
        {
            let mut story = Story { tag, ..Story::new(image, last_triggered, has_config_trigger) };
            assert_eq!(story.look(), expected, "{image} {has_config_trigger} {tag:?}");
        }
    }
}

#[test]
fn an_edited_image_rolls_out_and_only_a_request_reads_the_tag() {
    for has_config_trigger in [true, false] {
        let mut story = Story::new("own:1", None, has_config_trigger);
        assert_eq!(story.annotate(REQUEST, "1").look(), "tagged:1");
        story.tag = Some("tagged:2");
        assert_eq!(story.look(), "");
        assert_eq!(story.edit("image", "own:2").look(), "own:2");
        assert_eq!(story.look(), "");
        assert_eq!(story.annotate(REQUEST, "3").look(), "tagged:2");
        assert_eq!(story.annotate(REQUEST, "4").annotate(UNDO, "4=2").look(), "own:2");
        story.tag = None;
        assert_eq!(story.edit("image", "own:3").look(), "own:3");
        assert_eq!(story.edit("image", " ").look(), "");
        let expected = if has_config_trigger { "own:3" } else { "RolloutNotTriggered" };
        assert_eq!(story.edit("workingDir", "/app").look(), expected);
    }
}

#[test]
fn a_trigger_that_is_made_automatic_follows_its_tag() {
    let mut story = Story::new("good:1", Some("good:1"), true);
    assert_eq!(story.look(), "good:1");
    story.config["spec"]["triggers"][0]["imageChangeParams"]["automatic"] = json!(true);
    assert_eq!(story.look(), "tagged:1");
    assert_eq!(story.edit("image", "own:2").look(), "");
}

#[test]
fn an_edit_that_an_earlier_operator_ignored_waits_for_the_next_change() {
    let mut story = Story::new("own:1", None, true);
    story.annotate(REQUEST, "1").look();
    story.config["status"] = json!({"observedGeneration": 1, "children": [], "latestVersion": 1});
    assert_eq!(story.look(), "");
    story.edit("image", "own:2");
    story.config["status"] = json!({"observedGeneration": 2, "children": [], "latestVersion": 1});
    assert_eq!([story.look(), story.look()], ["RolloutNotTriggered"; 2]);
    assert_eq!(story.edit("image", "own:2").look(), "own:2");
}

#[test]
fn a_restart_needs_no_trigger_and_reads_no_tag() {
    let mut story = Story::new("own:1", None, false);
    assert_eq!(story.annotate(REQUEST, "1").look(), "tagged:1");
    story.tag = Some("tagged:2");
    assert_eq!(story.annotate(REQUEST, "2").annotate(RESTART, "2").look(), "tagged:1");
    assert_eq!(story.annotate(REQUEST, "3").look(), "tagged:2");
}
