//! A function's `events` as trigger objects.

use candor_api::{FieldPath, Kind};

use super::function::{Function, strings};
use super::{Report, error, object, warning};
use crate::node::Node;

pub(super) fn triggers(function: &Function, report: &mut Report) -> Vec<Node> {
    let (mut routes, mut schedules, mut topics) = (Vec::new(), Vec::new(), Vec::new());
    for event in function.settings.get("events").map(Node::items).unwrap_or_default() {
        if let Some(http) = event.get("http") {
            routes.extend(route(function, http, routes.len(), report));
        }
        if let Some(schedule) = event.get("schedule") {
            let spec = schedule
                .derive_map([("function-name", function.name()), ("schedule", schedule.quoted())]);
            let metadata = metadata(function, schedule, schedules.len(), None);
            schedules.push(object(schedule, Kind::CronJobTrigger, metadata, spec));
        }
        if let Some(trigger) = event.get("trigger") {
            topics.extend(subscription(function, trigger, report));
        }
        if ["http", "schedule", "trigger"].iter().all(|key| event.get(key).is_none())
            && !event.entries().any(|(_, value)| report.settled.contains(&value.span))
        {
            report.at(
                event,
                error("the event has no route or schedule")
                    .hint("write `- http: {path: /orders}` or `- schedule: \"0 * * * *\"`"),
            );
        }
    }
    routes.into_iter().chain(schedules).chain(topics).collect()
}

fn subscription(function: &Function, trigger: &Node, report: &mut Report) -> Option<Node> {
    const HINT: &str = "write `trigger: {queue: nats, topic: orders.created}`";
    // To the plugin, a bare topic is Kafka's.
    let queue = trigger.text().map(|_| "kafka").or(trigger.text_of("queue"));
    let problem = match (queue.map(str::to_ascii_lowercase).as_deref(), trigger.get("topic")) {
        (Some("nats"), Some(topic)) => {
            for problem in trigger.unknown_keys(&FieldPath::default(), &["queue", "topic"]) {
                report
                    .at(trigger, warning(problem.message).hint("write a NATSTrigger to set more"));
            }
            return Some(nats_trigger(function, trigger, topic));
        }
        (Some("nats"), None) => error("the event has no `topic`").hint(HINT),
        (Some("kafka"), _) => error("Candor does not serve Kafka events")
            .hint(format!("{HINT}, or have a consumer of the topic call the function over HTTP")),
        _ => error("the event's `queue` must be nats").hint(HINT),
    };
    report.at(trigger, problem);
    None
}

/// As the plugin makes it, since its name is part of the queue group's.
fn nats_trigger(function: &Function, event: &Node, topic: &Node) -> Node {
    let name = kebab_case(&format!("{}-{}", function.name, topic.text().unwrap_or_default()));
    let created_by = || ("created-by", event.derive_text("kubeless"));
    let metadata = event.derive_map([
        ("name", Some(topic.derive_text(name))),
        ("namespace", function.setting("namespace").map(Node::quoted)),
        ("labels", Some(event.derive_map([created_by()]))),
    ]);
    let labels = event.derive_map([created_by(), ("function", function.name())]);
    let selector = event.derive_map([("matchLabels", labels)]);
    let spec = event.derive_map([("functionSelector", selector), ("topic", topic.quoted())]);
    object(event, Kind::NatsTrigger, metadata, spec)
}

/// Splits as lodash does: at punctuation, around digits, and before a capital that starts a word.
fn kebab_case(text: &str) -> String {
    let (bytes, mut name) = (text.as_bytes(), String::new());
    for (at, byte) in bytes.iter().enumerate().filter(|(_, byte)| byte.is_ascii_alphanumeric()) {
        let starts_word = bytes[..at].last().is_some_and(|before| {
            let opens = before.is_ascii_lowercase()
                || bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            !before.is_ascii_alphanumeric()
                || before.is_ascii_digit() != byte.is_ascii_digit()
                || (byte.is_ascii_uppercase() && opens)
        });
        name.extend((starts_word && !name.is_empty()).then_some('-'));
        name.push(byte.to_ascii_lowercase().into());
    }
    name
}

fn route(function: &Function, http: &Node, earlier: usize, report: &mut Report) -> Option<Node> {
    let written = http.get("path").unwrap_or(http);
    let Some(path) = written.text().filter(|path| !path.is_empty()) else {
        report.at(
            http,
            error("the http event has no `path`")
                .hint("add one, such as `path: /orders`, indented under `http`"),
        );
        return None;
    };
    let is_set = |guard: &&Node| guard.text() != Some("false");
    if let Some(guard) =
        ["authorizer", "private"].iter().find_map(|key| http.get(key).filter(is_set))
    {
        let problem = error("only AWS enforces this, so the route would be open to all");
        report.at(guard, problem.hint("remove it, and set `provider.ingress.basicAuthSecretName`"));
        return None;
    }
    let ingress = |key| function.provider.get("ingress")?.get(key);
    let class = ingress("class").map_or_else(|| http.derive_text("nginx"), Node::quoted);
    let text = |key| Some(ingress(key).map_or_else(|| http.derive_text(""), Node::quoted));
    let flag = |key| Some(ingress(key).unwrap_or(&http.derive_text("false")).unquoted());
    let spec = http.derive_map([
        ("function-name", Some(function.name())),
        ("host-name", http.get("hostname").or(function.provider.get("hostname")).map(Node::quoted)),
        ("path", Some(written.derive_text(path.strip_prefix('/').unwrap_or(path)))),
        ("gateway", Some(class.clone())),
        ("basic-auth-secret", text("basicAuthSecretName")),
        ("cors-enable", flag("cors")),
        ("tls", flag("enableTlsAcme")),
        ("tls-secret", text("tlsSecretName")),
    ]);
    let annotations = [("kubernetes.io/ingress.class", class)]
        .into_iter()
        .chain(strings(ingress("additionalAnnotations")));
    let metadata = metadata(function, http, earlier, Some(http.derive_map(annotations)));
    Some(object(http, Kind::HttpTrigger, metadata, spec))
}

/// The first trigger of a kind takes the function's name, as with the plugin. Later ones add a number
/// after a dot, which no function's name can have.
fn metadata(function: &Function, event: &Node, earlier: usize, annotations: Option<Node>) -> Node {
    let name = match earlier {
        0 => function.name(),
        _ => function.settings.derive_text(format!("{}.{}", function.name, earlier + 1)),
    };
    event.derive_map([
        ("name", Some(name)),
        ("namespace", function.setting("namespace").map(Node::quoted)),
        ("labels", Some(event.derive_map(function.labels()))),
        ("annotations", annotations),
    ])
}
