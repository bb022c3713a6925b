//! A function's `events` as trigger objects.

use candor_api::Kind;

use super::function::{Function, strings};
use super::{Report, error, object};
use crate::node::Node;

pub(super) fn triggers(function: &Function, report: &mut Report) -> Vec<Node> {
    let (mut routes, mut schedules) = (Vec::new(), Vec::new());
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
            let is_nats =
                trigger.text_of("queue").is_some_and(|queue| queue.eq_ignore_ascii_case("nats"));
            let problem = error(format!(
                "Candor does not serve {} events",
                if is_nats { "NATS" } else { "Kafka" }
            ));
            report.at(
                trigger,
                problem.hint("have a consumer of the topic call the function over HTTP"),
            );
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
    routes.into_iter().chain(schedules).collect()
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
