//! What is asked of JetStream's API. Candor makes durable consumers, and never a stream.

use std::time::Duration;

use async_nats::{HeaderMap, Request};
use bytes::Bytes;
use candor_api::checksum;
use candor_api::messages::{Delivery, Subscription, subject};
use serde_json::{Value, json};

use super::broker::{Broker, Trouble};

pub(super) const NAMES: &str = "$JS.API.STREAM.NAMES";
/// How long the messages of a consumer that has died stay with it.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(15);
/// Messages that wait for a retry count too.
const MOST_UNACKNOWLEDGED: u32 = 10_000;
const NO_SUCH_CONSUMER: u64 = 10014;
const NOT_ENABLED: [u64; 2] = [10039, 10076];

pub(super) async fn survey(broker: &Broker, wanted: &Subscription) -> Result<Delivery, Trouble> {
    let Subscription { topic, dead_letter_topic, .. } = wanted;
    let stream = match &storing(broker, topic).await?[..] {
        [] => return Ok(Delivery::AtMostOnce),
        [stream] => stream.clone(),
        several => {
            let evidence = format!("{topic} spans the streams {}", several.join(", "));
            return Err(broker.refusal("the topic", evidence, "write a trigger for each stream"));
        }
    };
    let stored = config(broker, &stream).await?;
    let mut subjects =
        stored["subjects"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let partial = !subjects.any(|stored| subject::covers(stored, topic));
    let dead_letter_stream = match storing(broker, dead_letter_topic).await?.pop() {
        // Each dead letter would come back as a message.
        Some(_) if subject::covers(topic, dead_letter_topic) => None,
        // Such a stream confirms a message that nobody awaits, and discards it.
        Some(name) if config(broker, &name).await?["retention"] == "interest" => None,
        found => found,
    };
    Ok(Delivery::AtLeastOnce { stream, partial, dead_letter_stream })
}

/// The streams that store any of `topic`.
pub(super) async fn storing(broker: &Broker, topic: &str) -> Result<Vec<String>, Trouble> {
    let answer = match broker.ask(NAMES, with(json!({"subject": topic}))).await {
        // A server without JetStream may lead to one that has it, so it is asked all the same.
        Err(_) if broker.is_connected() && !broker.client.server_info().jetstream => json!({}),
        answer => answer?,
    };
    if NOT_ENABLED.iter().any(|code| answer["error"]["err_code"] == *code) {
        return Ok(Vec::new());
    }
    let answer = accepted(broker, "to list its streams", answer)?;
    let names = answer["streams"].as_array().into_iter().flatten().filter_map(Value::as_str);
    Ok(names.map(str::to_owned).collect())
}

async fn config(broker: &Broker, stream: &str) -> Result<Value, Trouble> {
    let answer = broker.ask(&format!("$JS.API.STREAM.INFO.{stream}"), Request::new()).await?;
    Ok(accepted(broker, &format!("to describe the stream {stream}"), answer)?["config"].clone())
}

/// Makes each function's durable consumer, unless it exists.
pub(super) async fn ensure_durables(
    broker: &Broker,
    wanted: &Subscription,
    delivery: &Delivery,
) -> Result<(), Trouble> {
    let Delivery::AtLeastOnce { stream, .. } = delivery else { return Ok(()) };
    for recipient in &wanted.recipients {
        let name = durable_name(&recipient.group);
        let info = format!("$JS.API.CONSUMER.INFO.{stream}.{name}");
        let mut answer = broker.ask(&info, Request::new()).await?;
        if answer["error"]["err_code"] == NO_SUCH_CONSUMER {
            let config = json!({
                "durable_name": name,
                "filter_subject": wanted.topic,
                "deliver_policy": "all",
                "ack_policy": "explicit",
                "ack_wait": ACK_WAIT.as_nanos(),
                // We count the attempts. The server would drop a message whose last consumer died.
                "max_deliver": -1,
                "max_ack_pending": MOST_UNACKNOWLEDGED,
            });
            let create = format!("$JS.API.CONSUMER.DURABLE.CREATE.{stream}.{name}");
            answer =
                broker.ask(&create, with(json!({"stream_name": stream, "config": config}))).await?;
        }
        let what = format!("the consumer {name} of the stream {stream}");
        let config = &accepted(broker, &what, answer)?["config"];
        if config["ack_policy"] != "explicit"
            || config["max_deliver"].as_i64() > Some(0)
            || config["deliver_subject"].is_string()
        {
            let evidence =
                "it must be a pull consumer with explicit acknowledgement and no max_deliver";
            return Err(broker.refusal(&what, evidence.into(), "correct it, or delete it"));
        }
    }
    Ok(())
}

/// Publishes a message, and returns once `stream` has it.
pub(super) async fn store(
    broker: &Broker,
    stream: &str,
    topic: &str,
    mut headers: HeaderMap,
    body: Bytes,
) -> Result<(), Trouble> {
    let size = |(name, values): (&async_nats::HeaderName, &Vec<async_nats::HeaderValue>)| {
        let line = |value: &async_nats::HeaderValue| format!("{name}: {value}\r\n").len();
        values.iter().map(line).sum::<usize>()
    };
    // Headers count towards the limit, and the body matters more.
    let framed = headers.iter().map(size).sum::<usize>() + "NATS/1.0\r\n\r\n".len();
    if body.len() + framed > broker.client.max_payload() {
        headers = HeaderMap::new();
    }
    let request = Request::new().payload(body);
    let request = if headers.is_empty() { request } else { request.headers(headers) };
    let answer = accepted(broker, "to store the message", broker.ask(topic, request).await?)?;
    match answer["stream"] == stream {
        true => Ok(()),
        false => Err(broker.silence(topic, format!("the answer is not from the stream {stream}"))),
    }
}

/// The queue group, where NATS allows that as a name. Else a digest keeps it unique.
pub(super) fn durable_name(group: &str) -> String {
    const LONGEST: usize = 200;
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let name: String = group.chars().map(plain).take(LONGEST).collect();
    match name == group {
        true => name,
        false => {
            let digest = checksum(group.as_bytes());
            format!("{name}-{:.8}", digest.trim_start_matches("sha256:"))
        }
    }
}

fn with(body: Value) -> Request {
    Request::new().payload(body.to_string().into())
}

fn accepted(broker: &Broker, what: &str, answer: Value) -> Result<Value, Trouble> {
    let Some(error) = answer.get("error") else { return Ok(answer) };
    let evidence = error["description"].as_str().map_or_else(|| error.to_string(), str::to_owned);
    Err(broker.refusal(what, evidence, "change the stream or the account as the quoted error asks"))
}

#[cfg(test)]
mod tests {
    use super::durable_name;

    #[test]
    fn durable_names_are_legal_and_stay_apart() {
        assert_eq!(durable_name("shop_t_f_orders"), "shop_t_f_orders");
        let long = "a".repeat(300);
        let names = ["a.b", "a_b", "a.*", "a.>", &long, &long[1..]].map(durable_name);
        assert!(names.iter().all(|name| name.len() < 255 && !name.contains(['.', '*', '>'])));
        assert_eq!(std::collections::BTreeSet::from(names).len(), 6);
    }
}
