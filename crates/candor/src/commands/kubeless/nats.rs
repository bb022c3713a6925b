//! `candor trigger nats`.

use std::path::PathBuf;

use candor_api::messages::subject;
use candor_api::{Code, Kind, LastWords};
use serde_json::{Map, Value, json};

use super::Column;
use super::trigger::{Flags, Verb, text};
use crate::cluster::Cluster;
use crate::failure::Failure;
use crate::output;

#[derive(clap::Subcommand)]
pub(super) enum Nats {
    #[command(flatten)]
    Verb(Verb<Topic>),
    /// Publish one message from this machine
    Publish(Publish),
}

impl Nats {
    pub(super) async fn run(self, cluster: &Cluster) -> Result<(), Failure> {
        match self {
            Self::Verb(verb) => verb.run(cluster).await,
            Self::Publish(publish) => publish.run().await,
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Topic {
    /// The subject whose messages call the functions
    #[arg(long, value_name = "SUBJECT")]
    trigger_topic: Option<String>,

    /// The labels of the functions to call, as in function=orders or 'team in (a,b)'
    #[arg(long, value_name = "SELECTOR", value_parser = parse_selector)]
    function_selector: Option<Value>,

    /// The broker; without one, that of the setting nats-url
    #[arg(long)]
    url: Option<String>,

    /// The Secret with the broker's credentials
    #[arg(long, value_name = "NAME")]
    credentials_secret: Option<String>,

    /// Where a stream's message goes after its last attempt
    #[arg(long, value_name = "SUBJECT")]
    dead_letter_topic: Option<String>,

    /// How often a stream's message is tried [default: 5]
    #[arg(long, value_name = "NUMBER")]
    max_attempts: Option<u32>,

    /// The most calls under way to each function [default: 8]
    #[arg(long, value_name = "NUMBER")]
    concurrency: Option<u32>,
}

impl Flags for Topic {
    const KIND: Kind = Kind::NatsTrigger;
    const EXAMPLES: &str = "\
Examples:
  candor trigger nats create orders --trigger-topic orders.created --function-selector function=ship
  candor trigger nats update orders --max-attempts 10
  candor trigger nats list
  candor trigger nats delete orders";
    const COLUMNS: &[Column] = &[
        ("TOPIC", "/spec/topic"),
        ("FUNCTIONS", "/status/functions"),
        ("DELIVERY", "/status/delivery/guarantee"),
    ];

    fn fields(&self) -> Result<Vec<(&'static str, Option<Value>)>, Failure> {
        Ok(vec![
            ("topic", text(&self.trigger_topic)),
            ("functionSelector", self.function_selector.clone()),
            ("url", text(&self.url)),
            ("credentials-secret", text(&self.credentials_secret)),
            ("dead-letter-topic", text(&self.dead_letter_topic)),
            ("max-attempts", self.max_attempts.map(Value::from)),
            ("concurrency", self.concurrency.map(Value::from)),
        ])
    }
}

/// Reads a selector as `kubectl -l` does.
fn parse_selector(written: &str) -> Result<Value, String> {
    let (mut labels, mut expressions, mut is_in_list) = (Map::new(), Vec::new(), false);
    let terms = written.split(|c| {
        is_in_list = c == '(' || (is_in_list && c != ')');
        c == ',' && !is_in_list
    });
    for term in terms.map(str::trim) {
        let listed = term.strip_suffix(')').and_then(|term| term.split_once('('));
        let (key, operator, values) = if let Some((start, list)) = listed {
            match start.trim().split_once(' ').map(|(key, word)| (key, word.trim())) {
                Some((key, "in")) => (key, "In", list.split(',').collect()),
                Some((key, "notin")) => (key, "NotIn", list.split(',').collect()),
                _ => ("", "", Vec::new()),
            }
        } else if let Some((key, value)) = term.split_once("!=") {
            (key, "NotIn", vec![value])
        } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
            if !labels.contains_key(key.trim()) {
                labels.insert(key.trim().to_owned(), value.trim().into());
                continue;
            }
            (key, "In", vec![value])
        } else {
            term.strip_prefix('!')
                .map_or((term, "Exists", vec![]), |key| (key, "DoesNotExist", vec![]))
        };
        let key = key.trim();
        if key.is_empty() || key.contains([' ', '(', ')', '!']) {
            return Err("write it as in function=orders,tier!=test or 'team in (a,b)'".into());
        }
        let values = Vec::from_iter(values.into_iter().map(str::trim));
        expressions.push(json!({"key": key, "operator": operator, "values": values}));
    }
    let mut selector = json!({"matchLabels": labels});
    if !expressions.is_empty() {
        selector["matchExpressions"] = expressions.into();
    }
    Ok(selector)
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  candor trigger nats publish --url nats://localhost:4222 --topic orders.created --message '{\"id\": 7}'"
)]
pub(super) struct Publish {
    /// The broker
    #[arg(long, env = "NATS_URL", hide_env_values = true)]
    url: String,

    /// The subject to publish to
    #[arg(long, value_name = "SUBJECT", value_parser = parse_subject)]
    topic: String,

    /// The message's body
    #[arg(long, value_name = "TEXT")]
    message: String,

    /// A folder with a file for each key of the Secret: user and password, token, ca.crt...
    #[arg(long, value_name = "FOLDER")]
    credentials: Option<PathBuf>,
}

impl Publish {
    async fn run(self) -> Result<(), Failure> {
        let Self { url, topic, message, credentials } = self;
        let sent =
            candor_messages::nats::publish(&url, credentials.as_deref(), &topic, message.into());
        let stream = sent.await.map_err(|trouble| {
            let LastWords { code, summary, evidence, .. } = *trouble;
            let hint = match code {
                Code::BrokerUnreachable => "check --url; a broker inside a cluster needs `kubectl port-forward`",
                _ => "pass the address alone in --url, and with --credentials a folder of files that the broker accepts",
            };
            Failure::unable(format!("[{code}] {summary}: {}\n  hint: {hint}", evidence.join("; ")))
        })?;
        output::progress(match stream {
            Some(stream) => format!("published to {topic}, and stored in the stream {stream}"),
            None => format!("published to {topic}, which no stream stores"),
        });
        Ok(())
    }
}

fn parse_subject(text: &str) -> Result<String, &'static str> {
    match subject::is_valid(text) && !subject::has_wildcard(text) {
        true => Ok(text.to_owned()),
        false => Err("write words joined by dots, with no spaces or wildcards"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_are_read_as_kubectl_reads_them() {
        let test = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
        assert_eq!(
            parse_selector("a=1, b==2,c in (x, y),d!=3,!e,f,a=2").unwrap(),
            json!({"matchLabels": {"a": "1", "b": "2"}, "matchExpressions": [
                test("c", "In", &["x", "y"]), test("d", "NotIn", &["3"]),
                test("e", "DoesNotExist", &[]), test("f", "Exists", &[]), test("a", "In", &["2"]),
            ]})
        );
        for mistake in ["", "a=1,", "a within (b)", "a in (b"] {
            assert!(parse_selector(mistake).is_err(), "{mistake}");
        }
    }
}
