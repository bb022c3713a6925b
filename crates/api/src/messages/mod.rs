//! Triggers that call functions with a broker's messages, and what their consumers are told and tell.

mod selector;
pub mod subject;

use std::fmt;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decode::{Spec, missing, non_empty};
use crate::{NatsTrigger, Problem, names, quoted};

/// An annotation of a Secret: the servers, between commas, that a trigger may send it to.
pub const SECRET_URL: &str = "candor.run/nats-url";

const DEFAULT_PORT: u16 = 4222;
const DEFAULT_ATTEMPTS: u32 = 5;
const DEFAULT_CONCURRENCY: u32 = 8;
const MOST_ATTEMPTS: i64 = 10_000;
const MOST_CONCURRENCY: i64 = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct NatsTriggerSpec {
    /// The subject, which may have wildcards.
    pub(crate) topic: String,
    #[serde(rename = "functionSelector", skip_serializing_if = "Option::is_none")]
    pub(crate) function_selector: Option<LabelSelector>,
    /// Without one, the broker is that of the setting `nats-url`.
    #[serde(deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub credentials_secret: Option<String>,
    #[serde(deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub(crate) dead_letter_topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_attempts: Option<i64>,
    /// The most calls under way to each function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) concurrency: Option<i64>,
}

impl Spec for NatsTriggerSpec {
    fn validate(&self, problems: &mut Vec<Problem>) {
        problems.extend(match self.topic.as_str() {
            "" => Some(missing("spec.topic", "name the NATS subject, such as orders.created")),
            topic => subject::check("spec.topic", topic),
        });
        selector::validate(self.function_selector.as_ref(), problems);
        if let Some(mistake) = self.url.as_deref().and_then(url_mistake) {
            problems.push(Problem::error("spec.url", mistake).hint(URL_HINT));
        }
        if let Some(name) = &self.credentials_secret {
            problems.extend(names::SECRET.check("spec.credentials-secret", name));
        }
        problems.extend(self.check_dead_letters());
        for (path, number, most) in [
            ("spec.max-attempts", self.max_attempts, MOST_ATTEMPTS),
            ("spec.concurrency", self.concurrency, MOST_CONCURRENCY),
        ] {
            if let Some(number) = number.filter(|number| !(1..=most).contains(number)) {
                let problem = Problem::error(path, format!("{number} is out of range"));
                problems.push(problem.hint(format!("write a number from 1 to {most}")));
            }
        }
    }
}

impl NatsTriggerSpec {
    /// Whether the function is one to call. Each counts as labelled `function` with its name.
    pub fn selects(&self, function: &ObjectMeta) -> bool {
        self.function_selector.as_ref().is_some_and(|it| selector::matches(it, function))
    }

    fn check_dead_letters(&self) -> Option<Problem> {
        const PATH: &str = "spec.dead-letter-topic";
        let dead = self.dead_letter_topic.as_deref()?;
        let mistake = |why| {
            let problem = Problem::error(PATH, format!("{} {why}", quoted(dead)));
            Some(problem.hint("name one subject outside the topic, such as dead.orders"))
        };
        match subject::check(PATH, dead) {
            None if subject::has_wildcard(dead) => mistake("has a wildcard"),
            None if subject::covers(&self.topic, dead) => {
                mistake("is within the topic, so dead letters would be delivered again")
            }
            other => other,
        }
    }
}

pub(crate) const URL_HINT: &str = "write nats://HOST:PORT or tls://HOST:PORT, with commas between servers; credentials go in a Secret";

/// What is wrong with a broker's address. It quotes none of it, since it may hold a password.
pub fn url_mistake(urls: &str) -> Option<&'static str> {
    urls.split(',').map(str::trim).find_map(|text| {
        let is_plain = |url: url::Url| {
            matches!(url.scheme(), "nats" | "tls")
                && url.has_host()
                && matches!(url.path(), "" | "/")
                && url.query().or(url.fragment()).is_none()
        };
        match text.contains('@') {
            true => Some("the broker's address holds credentials"),
            false if parse_url(text).is_some_and(is_plain) => None,
            false => Some("this is not the address of a NATS server"),
        }
    })
}

fn parse_url(text: &str) -> Option<url::Url> {
    if text.contains("://") { text.parse().ok() } else { format!("nats://{text}").parse().ok() }
}

/// Whether every server of `urls` is one of `allowed`. Both have commas between servers.
pub fn is_among(urls: &str, allowed: &str) -> bool {
    let server = |text: &str| {
        let url = parse_url(text.trim())?;
        let host = url.host_str()?.to_lowercase();
        Some((url.scheme().to_owned(), host, url.port().unwrap_or(DEFAULT_PORT)))
    };
    let allowed: Vec<_> = allowed.split(',').filter_map(server).collect();
    urls.split(',').all(|text| server(text).is_some_and(|it| allowed.contains(&it)))
}

/// All that a trigger's consumer needs, less its credentials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subscription {
    pub url: String,
    pub topic: String,
    pub dead_letter_topic: String,
    pub max_attempts: u32,
    pub concurrency: u32,
    pub recipients: Vec<Recipient>,
}

/// A function that gets every message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipient {
    pub name: String,
    pub url: String,
    pub timeout: Duration,
    /// Consumers in one group share the messages between them.
    pub group: String,
}

impl NatsTrigger {
    /// `functions` gives the name, address and timeout of each that the trigger selects.
    pub fn subscription(
        &self,
        url: &str,
        functions: impl IntoIterator<Item = (String, String, Duration)>,
    ) -> Subscription {
        let (namespace, trigger) = (self.namespace().unwrap_or("default"), self.name());
        let NatsTriggerSpec { topic, dead_letter_topic, .. } = &self.spec;
        let count = |written: Option<i64>| written.and_then(|it| u32::try_from(it).ok());
        let recipients = functions.into_iter().map(|(name, url, timeout)| Recipient {
            // Kubeless's own, so that during a migration no message goes to both.
            group: format!("{namespace}_{trigger}_{name}_{topic}"),
            name,
            url,
            timeout,
        });
        Subscription {
            url: url.to_owned(),
            topic: topic.clone(),
            dead_letter_topic: (dead_letter_topic.clone())
                .unwrap_or_else(|| format!("candor.dead.{namespace}.{trigger}")),
            max_attempts: count(self.spec.max_attempts).unwrap_or(DEFAULT_ATTEMPTS),
            concurrency: count(self.spec.concurrency).unwrap_or(DEFAULT_CONCURRENCY),
            recipients: recipients.collect(),
        }
    }
}

/// What a consumer has found that the broker can promise. As JSON, it is a termination message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "guarantee", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Delivery {
    AtMostOnce,
    AtLeastOnce {
        stream: String,
        /// Whether the stream may lack some subjects of a topic with wildcards.
        partial: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        dead_letter_stream: Option<String>,
    },
}

impl Delivery {
    pub fn from_report(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// What the user may not expect.
    pub fn warnings(&self, subscription: &Subscription) -> Vec<String> {
        let Self::AtLeastOnce { stream, partial, dead_letter_stream } = self else {
            return Vec::new();
        };
        let Subscription { topic, dead_letter_topic, .. } = subscription;
        let unstored = dead_letter_stream.is_none().then(|| format!(
            "no stream keeps the dead-letter subject {dead_letter_topic}, so a message that always fails stays in {stream} and is retried for ever; add a stream with limits retention for that subject"
        ));
        let partial = partial.then(|| format!(
            "the topic {topic} is wider than the subjects of the stream {stream}, and only what that stream stores is delivered"
        ));
        unstored.into_iter().chain(partial).collect()
    }
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMostOnce => f.write_str("at most once, as no stream stores the topic"),
            Self::AtLeastOnce { stream, .. } => {
                write!(f, "at least once, from the stream {stream}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Served, decode};

    fn trigger(change: Value) -> crate::Decoded {
        let mut spec =
            json!({"topic": "orders.*", "functionSelector": {"matchLabels": {"function": "a"}}});
        spec.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let metadata = json!({"name": "t", "namespace": "shop"});
        decode(
            &json!({"apiVersion": "kubeless.io/v1beta1", "kind": "NATSTrigger", "metadata": metadata, "spec": spec}),
        )
    }

    #[test]
    fn each_mistake_is_named_once_and_no_password_is_quoted() {
        let expression = |it| json!({"functionSelector": {"matchExpressions": [it]}});
        for (change, words) in [
            (json!({"topic": ""}), "`spec.topic` is missing"),
            (json!({"topic": "a\r\nPUB b"}), "not a NATS subject"),
            (json!({"topic": "a.>.b"}), "not a NATS subject"),
            (json!({"functionSelector": null}), "`spec.functionSelector` is missing"),
            (json!({"functionSelector": {}}), "every Function"),
            (expression(json!({"key": "a", "operator": "Is"})), "cannot be `Is`"),
            (expression(json!({"key": "a", "operator": "In"})), "needs values"),
            (json!({"url": "nats://me:hunter2@broker"}), "holds credentials"),
            (json!({"url": "a:4222,http://hunter2"}), "not the address"),
            (json!({"credentials-secret": "other/login"}), "Secret name"),
            (json!({"dead-letter-topic": "orders.dead"}), "within the topic"),
            (json!({"dead-letter-topic": "dead.*"}), "wildcard"),
            (json!({"max-attempts": 0}), "out of range"),
            (json!({"concurrency": 257}), "out of range"),
        ] {
            let said = Vec::from_iter(trigger(change).problems.iter().map(ToString::to_string));
            assert!(said.len() == 1 && said[0].contains(words), "{words}: {said:?}");
            assert!(!said[0].contains("hunter2"));
        }
    }

    #[test]
    fn servers_are_compared_by_scheme_host_and_port() {
        for (urls, allowed, expected) in [
            ("Broker", "nats://broker:4222/", true),
            ("b:1, a:1", "a:1,b:1,c:1", true),
            ("a:1,b:1", "a:1", false),
            ("a:1", "a:10", false),
            ("a.example", "a", false),
            ("nats://a", "tls://a", false),
            ("a", "", false),
        ] {
            assert_eq!(super::is_among(urls, allowed), expected, "{urls} {allowed}");
        }
    }

    #[test]
    fn the_queue_group_is_kubelesss() {
        let Some(Served::NatsTrigger(trigger)) = trigger(json!({})).object else { panic!() };
        let it = trigger.subscription("b", [("a".into(), String::new(), Default::default())]);
        assert_eq!(it.recipients[0].group, "shop_t_a_orders.*");
        assert_eq!(it.dead_letter_topic, "candor.dead.shop.t");
    }
}
