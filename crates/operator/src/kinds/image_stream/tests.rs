use candor_api::Settings;
use jiff::Timestamp;
use serde_json::Value;

use super::*;

const APP: &str = "registry.example/app:1";

fn pinned(digit: char) -> String {
    format!("registry.example/app@sha256:{}", digit.to_string().repeat(64))
}

fn image(tag: &str, image: &str) -> Value {
    json!({"name": tag, "from": {"kind": "DockerImage", "name": image}})
}

fn alias(tag: &str, to: &str) -> Value {
    let (namespace, name) = to.split_once('/').unwrap_or(("", to));
    json!({"name": tag, "from": {"kind": "ImageStreamTag", "name": name, "namespace": namespace}})
}

/// A stream, and the loop around it.
struct Stream {
    object: Value,
    others: Vec<Value>,
    looks: i64,
    asked: usize,
}

impl Stream {
    fn new(namespace: &str, name: &str, tags: Value) -> Self {
        let object = json!({
            "apiVersion": "image.openshift.io/v1", "kind": "ImageStream",
            "metadata": {"name": name, "namespace": namespace}, "spec": {"tags": tags},
        });
        Self { object, others: Vec::new(), looks: 0, asked: 0 }
    }

    /// One look, in which each lookup has this answer.
    fn look(&mut self, answer: Option<Answer>) -> Plan {
        let allowed = [("allowed-registries".into(), "registry.example".into())];
        let settings = Settings::parse(allowed.into()).0;
        let decoded = candor_api::decode(&self.object);
        let Some(Served::ImageStream(stream)) = decoded.object else {
            panic!("{:?}", decoded.problems)
        };
        let others =
            self.others.iter().map(|it| (Resource::IMAGE_STREAM.key_of(it), vec![it.clone()]));
        self.looks += 1;
        let now = Timestamp::from_second(self.looks).unwrap();
        let mut world = World::new("", &settings, &self.object, now);
        world.observed = others.filter(|(key, _)| stream.reads().contains(key)).collect();
        let lookups = stream.lookups(&world);
        self.asked = lookups.len();
        world.answers.lookups =
            lookups.into_iter().filter_map(|it| Some((it, answer.clone()?))).collect();
        let plan = stream.plan(&world);
        self.object["status"] = plan.status.clone().into();
        plan
    }

    fn image(&self, tag: &str) -> Option<String> {
        Record::all(&self.object).find(|it| it.tag == tag)?.image().map(str::to_owned)
    }

    fn set(&mut self, field: &str, value: Value) {
        self.object["spec"]["tags"][0][field] = value;
    }
}

fn missing() -> Option<Answer> {
    Some(Err(Cause::lasting(Code::ImageNotFound, "no such tag", "push it")))
}

#[test]
fn a_tag_is_looked_up_once_and_again_only_on_request() {
    let mut stream = Stream::new("shop", "app", json!([image("live", APP)]));
    assert_eq!(stream.look(None).awaited.unwrap(), format!("the tag live is waiting for {APP}"));
    assert_eq!(stream.look(Some(Ok(pinned('a')))).awaited, None);
    let settled = stream.object.clone();
    stream.look(Some(Ok(pinned('b'))));
    assert_eq!((stream.asked, &stream.object), (0, &settled));

    stream.set("generation", json!(2));
    assert!(stream.look(None).awaited.is_some());
    assert_eq!(stream.image("live"), Some(pinned('a')));
    stream.look(Some(Ok(pinned('b'))));
    insta::assert_snapshot!(format!("{:#}", stream.object["status"]));

    stream.set("generation", Value::Null);
    stream.look(Some(Ok(pinned('c'))));
    assert_eq!((stream.asked, stream.image("live")), (0, Some(pinned('b'))));
}

#[test]
fn polls_restarts_and_repeated_failures_change_nothing() {
    let mut stream = Stream::new("shop", "app", json!([image("live", APP)]));
    stream.set("importPolicy", json!({"scheduled": true}));
    for answer in [Some(Ok(pinned('a'))), missing(), Some(Ok(pinned('a')))] {
        let obstacle = stream.look(answer.clone()).obstacle;
        assert_eq!(obstacle.is_some(), answer == missing());
        let settled = stream.object.clone();
        for repeat in [None, answer] {
            let plan = stream.look(repeat);
            assert_eq!((&plan.obstacle, plan.awaited), (&obstacle, None));
            assert_eq!((stream.asked, &stream.object), (1, &settled));
        }
        assert_eq!(stream.image("live"), Some(pinned('a')));
    }
    for digit in "bcdef0".chars() {
        stream.look(Some(Ok(pinned(digit))));
    }
    assert_eq!(stream.object["status"]["tags"][0]["items"].as_array().unwrap().len(), 5);
}

#[test]
fn some_tags_need_no_registry() {
    let elsewhere = pinned('a').replace("registry", "other");
    for (name, is_reference, expected) in [
        (elsewhere.as_str(), false, Ok(elsewhere.as_str())),
        ("other.example/app:1", true, Ok("other.example/app:1")),
        ("other.example/app:1", false, Err(Code::RegistryNotAllowed)),
        ("registry.example:444/app:1", false, Err(Code::RegistryNotAllowed)),
        ("python", false, Err(Code::RegistryNotAllowed)),
        ("registry.example/../app", false, Err(Code::InvalidSpec)),
    ] {
        let mut stream = Stream::new("shop", "app", json!([image("live", name)]));
        stream.set("reference", json!(is_reference));
        let obstacle = stream.look(None).obstacle;
        let found = stream.image("live").ok_or_else(|| obstacle.unwrap().code);
        assert_eq!((stream.asked, found), (0, expected.map(str::to_owned)), "{name}");
    }
}

#[test]
fn a_tag_that_leaves_the_spec_keeps_its_image_until_it_is_deleted() {
    let mut stream = Stream::new("shop", "app", json!([image("live", APP)]));
    stream.look(Some(Ok(pinned('a'))));
    for tags in [json!([{"name": "live"}]), json!([])] {
        stream.object["spec"]["tags"] = tags;
        let plan = stream.look(None);
        assert_eq!((plan.awaited, stream.image("live")), (None, Some(pinned('a'))));
    }
    stream.object["metadata"]["annotations"] = json!({DELETED_TAGS: "old,live"});
    stream.look(None);
    assert_eq!(stream.object["status"]["tags"], json!([]));
}

#[test]
fn tags_follow_tags_as_far_as_they_may() {
    let others =
        [("shop", "base"), ("openshift", "base"), ("private", "base")].map(|(ns, name)| {
            let tags = json!([alias("latest", "1"), image("1", APP), alias("far", "app:1")]);
            let mut other = Stream::new(ns, name, tags);
            other.look(Some(Ok(pinned('b'))));
            other.object
        });
    for (to, expected) in [
        ("middle", Ok('a')),
        ("shop/app:1", Ok('a')),
        ("base:latest", Ok('b')),
        ("openshift/base:latest", Ok('b')),
        ("private/base:1", Err("does not share")),
        ("private/absent:1", Err("does not share")),
        ("base:far", Err("a further stream")),
        ("base:2", Err("fix: candor tag IMAGE base:2 -n shop")),
        ("absent:1", Err("absent or malformed")),
        ("live", Err("a circle")),
    ] {
        let tags = json!([alias("live", to), alias("middle", "1"), image("1", APP)]);
        let mut stream = Stream { others: others.to_vec(), ..Stream::new("shop", "app", tags) };
        let obstacle = stream.look(Some(Ok(pinned('a')))).obstacle;
        assert_eq!(stream.image("live"), expected.ok().map(pinned), "{to}");
        if let Err(words) = expected {
            assert!(obstacle.as_ref().unwrap().message.contains(words), "{to}: {obstacle:?}");
        }
    }
}
