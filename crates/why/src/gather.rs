//! The only module that talks to a cluster. It runs the rules, fetches at once all that they
//! lacked, and runs them again, so nothing is read that no rule asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use candor_api::root_cause;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use kube::api::{GetParams, ListParams, LogParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};

use crate::evidence::{Access, Evidence, Need};
use crate::inquiry::Inquiry;
use crate::json::{Json, join};
use crate::kinds::{self, BUILT_IN, Resource};
use crate::question::{Error, Question};
use crate::report::Report;
use crate::{logs, trim};

const AT_ONCE: usize = 16;
const PAGE: u32 = 500;
const LOG_LINES: i64 = 200;
const LOG_BYTES: i64 = 1 << 20;
/// More needs than this for one kind are met by one list.
const MANY: usize = 12;
/// Only a cluster that changes as fast as it is read would need more.
const ROUNDS: usize = 40;
const TIMEOUT: Duration = Duration::from_secs(30);
/// A log comes from the pod's node, which may well be what is broken.
const LOG_TIMEOUT: Duration = Duration::from_secs(8);

enum Answer {
    Objects(Vec<Value>),
    Log(String),
    Allowed(Option<Access>),
    Kinds(Vec<Resource>),
}

enum Refusal {
    NotFound,
    /// This read failed, and others may not.
    Unread(String),
    Unreachable(String),
}

impl Question {
    /// Answers from a live cluster, and returns what was read for it.
    pub async fn investigate(&self, client: &Client) -> Result<(Report, Evidence), Error> {
        let mut evidence = Evidence::new(Timestamp::now());
        for _ in 0..ROUNDS {
            let mut ask = Inquiry::new(&evidence);
            let outcome = self.put(&mut ask);
            // Any pod that was read is saved in a snapshot, whether or not a rule has looked at it.
            let quoted = evidence.all("Pod", "").into_iter().filter(|pod| ask.is_quoted(pod));
            quoted.for_each(|pod| ask.need_secrets_of(pod));
            let needs = widened(&evidence, ask.needs.into_inner());
            if needs.is_empty() {
                return Ok((outcome?, evidence));
            }
            let fetch = |need| {
                let resource = resource_for(&evidence, &need);
                async move { (fetch(client, &need, resource).await, need) }
            };
            let fetches: Vec<_> = needs.into_iter().map(fetch).collect();
            let mut answers = stream::iter(fetches).buffer_unordered(AT_ONCE);
            while let Some((answer, need)) = answers.next().await {
                record(&mut evidence, need, answer)?;
            }
        }
        Ok((self.answer(&evidence)?, evidence))
    }
}

/// Leaves out what was tried or is covered by another need, and turns many reads into one list.
fn widened(evidence: &Evidence, needs: BTreeSet<Need>) -> BTreeSet<Need> {
    let is_new = |need: &Need| !evidence.notes.unread.contains_key(need);
    let mut wanted = BTreeSet::new();
    let mut by_kind: BTreeMap<&str, Vec<(&str, &Need)>> = BTreeMap::new();
    for need in needs.iter().filter(|need| is_new(need)) {
        match need.scope() {
            Some((kind, _)) if kind == "Secret" || kind == "ConfigMap" => {
                _ = wanted.insert(need.clone())
            }
            Some((kind, namespace)) => by_kind.entry(kind).or_default().push((namespace, need)),
            None => _ = wanted.insert(need.clone()),
        }
    }
    for (kind, group) in by_kind {
        let namespaces: BTreeSet<_> = group.iter().map(|(namespace, _)| *namespace).collect();
        let only = namespaces.first().filter(|_| namespaces.len() == 1);
        let list = Need::list(kind, only.unwrap_or(&""));
        if is_new(&list) && (group.len() > MANY || needs.contains(&list)) {
            wanted.insert(list);
        } else {
            wanted.extend(group.into_iter().map(|(_, need)| need.clone()));
        }
    }
    wanted
}

fn resource_for(evidence: &Evidence, need: &Need) -> Option<Resource> {
    let kind = need.scope().map_or("Pod", |(kind, _)| kind);
    evidence.resources().find(|resource| resource.kind == kind).cloned()
}

fn record(
    evidence: &mut Evidence,
    need: Need,
    answer: Result<Answer, Refusal>,
) -> Result<(), Error> {
    match answer {
        Ok(Answer::Objects(objects)) => objects.into_iter().for_each(|it| evidence.add(it)),
        Ok(Answer::Log(log)) => _ = evidence.notes.logs.insert(need.clone(), log),
        Ok(Answer::Allowed(access)) => evidence.notes.allowed.extend(access),
        Ok(Answer::Kinds(kinds)) => evidence.notes.discovered = kinds,
        Err(Refusal::NotFound) => {}
        Err(Refusal::Unreachable(reason)) if evidence.notes.read.is_empty() => {
            return Err(Error::Unreachable { what: need.to_string(), reason });
        }
        Err(Refusal::Unread(reason) | Refusal::Unreachable(reason)) => {
            evidence.notes.unread.insert(need, reason);
            return Ok(());
        }
    }
    evidence.notes.read.insert(need);
    Ok(())
}

async fn fetch(
    client: &Client,
    need: &Need,
    resource: Option<Resource>,
) -> Result<Answer, Refusal> {
    let resource = resource.ok_or(Refusal::Unread("the cluster serves no such kind".into()))?;
    match need {
        Need::Kinds => discover(client).await.map(Answer::Kinds),
        Need::Object(id) => {
            let request = collection(&resource, &id.namespace)?
                .get(segment(&id.name)?, &GetParams::default());
            Ok(Answer::Objects(vec![parse(&send(client, request, TIMEOUT).await?)?]))
        }
        Need::List { namespace, selector, .. } => {
            list(client, &resource, namespace, ListParams::default().labels(selector)).await
        }
        Need::Events(id) => {
            let kind = kinds::unqualified(&id.kind);
            let fields = format!("involvedObject.kind={kind},involvedObject.name={}", id.name);
            list(client, &resource, &id.namespace, ListParams::default().fields(&fields)).await
        }
        Need::Log { pod, container, previous } => {
            let options = LogParams {
                container: Some(container.clone()),
                previous: *previous,
                tail_lines: Some(LOG_LINES),
                limit_bytes: Some(LOG_BYTES),
                ..LogParams::default()
            };
            let request = collection(&resource, &pod.namespace)?.logs(&pod.name, &options);
            let log = send(client, request, LOG_TIMEOUT).await?;
            let log = String::from_utf8_lossy(&log);
            // The kubelet answers 200 with these words when the log of an earlier run is gone.
            let is_gone = log.starts_with("unable to retrieve container logs");
            Ok(Answer::Log(if is_gone { String::new() } else { logs::clean(&log) }))
        }
        Need::Review(access) => review(client, access).await,
    }
}

/// Names come from logs and from other people's objects, and must not steer a request elsewhere.
fn segment(name: &str) -> Result<&str, Refusal> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
    if is_plain && !name.starts_with('.') { Ok(name) } else { Err(Refusal::NotFound) }
}

fn collection(resource: &Resource, namespace: &str) -> Result<Request, Refusal> {
    let Resource { api_version, plural, namespaced, .. } = resource;
    let root = if api_version.contains('/') { "apis" } else { "api" };
    Ok(Request::new(if *namespaced && !namespace.is_empty() {
        format!("/{root}/{api_version}/namespaces/{}/{plural}", segment(namespace)?)
    } else {
        format!("/{root}/{api_version}/{plural}")
    }))
}

async fn list(
    client: &Client,
    resource: &Resource,
    namespace: &str,
    options: ListParams,
) -> Result<Answer, Refusal> {
    let collection = collection(resource, namespace)?;
    let mut options = options.limit(PAGE);
    let mut objects = Vec::new();
    loop {
        let mut page = parse(&send(client, collection.list(&options), TIMEOUT).await?)?;
        let items = page.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take);
        for mut item in items.into_iter().flatten().filter(Value::is_object) {
            item["apiVersion"] = resource.api_version.as_str().into();
            item["kind"] = kinds::unqualified(&resource.kind).into();
            trim::trim(&resource.kind, &mut item);
            objects.push(item);
        }
        match page.text("metadata.continue") {
            "" => return Ok(Answer::Objects(objects)),
            token => options = options.continue_token(token),
        }
    }
}

async fn review(client: &Client, access: &Access) -> Result<Answer, Refusal> {
    let Access { user, verb, group, resource, name, namespace } = access;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let mut groups = vec!["system:authenticated".to_owned()];
    if let Some((home, _)) = access.account() {
        groups.extend([
            "system:serviceaccounts".to_owned(),
            format!("system:serviceaccounts:{home}"),
        ]);
    }
    let attributes = json!({
        "verb": verb, "group": group, "resource": resource, "subresource": subresource,
        "name": name, "namespace": namespace,
    });
    let body = json!({"spec": {"user": user, "groups": groups, "resourceAttributes": attributes}});
    let request = Request::new("/apis/authorization.k8s.io/v1/subjectaccessreviews")
        .create(&PostParams::default(), body.to_string().into_bytes());
    let verdict = parse(&send(client, request, TIMEOUT).await?)?;
    Ok(Answer::Allowed(verdict.is("status.allowed").then(|| access.clone())))
}

/// Every kind that is not built in, each at the most preferred version that serves it.
async fn discover(client: &Client) -> Result<Vec<Resource>, Refusal> {
    let (core, groups) = futures::try_join!(
        within(TIMEOUT, client.list_core_api_versions_aggregated()),
        within(TIMEOUT, client.list_api_groups_aggregated()),
    )?;
    let mut seen: BTreeSet<_> = BUILT_IN.iter().map(|it| it.kind.clone()).collect();
    let mut found = Vec::new();
    for group in core.items.iter().chain(&groups.items) {
        let name =
            group.metadata.as_ref().and_then(|it| it.name.as_deref()).filter(|it| !it.is_empty());
        for version in &group.versions {
            let api_version = join(name.into_iter().chain(version.version.as_deref()), "/");
            for served in &version.resources {
                let kind = served.response_kind.as_ref().and_then(|it| it.kind.as_deref());
                let kind = kinds::qualified(&api_version, kind.unwrap_or_default());
                if served.verbs.iter().any(|verb| verb == "list") && seen.insert(kind.clone()) {
                    let mut parts = served.subresources.iter().map(|it| it.subresource.as_deref());
                    found.push(Resource {
                        api_version: api_version.clone(),
                        kind,
                        plural: served.resource.clone().unwrap_or_default(),
                        short_names: served.short_names.clone(),
                        namespaced: served.scope.as_deref() == Some("Namespaced"),
                        has_status: parts.any(|part| part == Some("status")),
                    });
                }
            }
        }
    }
    Ok(found)
}

async fn send(
    client: &Client,
    request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    timeout: Duration,
) -> Result<Vec<u8>, Refusal> {
    within(timeout, async {
        let stream = client.request_stream(request.map_err(kube::Error::BuildRequest)?).await?;
        let mut body = Vec::new();
        // `read_to_end` would zero the spare capacity again for every chunk that arrives.
        futures::io::copy_buf(stream, &mut body).await.map_err(kube::Error::ReadEvents)?;
        Ok(body)
    })
    .await
}

async fn within<T>(
    timeout: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Refusal> {
    let late = |_| Refusal::Unreachable(format!("no answer within {} s", timeout.as_secs()));
    tokio::time::timeout(timeout, call).await.map_err(late)?.map_err(|error| match error {
        kube::Error::Api(status) => match status.code {
            404 => Refusal::NotFound,
            // This is how the kubelet says that a container has had no such run.
            400 if status.message.contains("container") => Refusal::NotFound,
            401 => Refusal::Unreachable("the cluster does not accept the credentials".into()),
            403 => Refusal::Unread("forbidden".into()),
            _ => Refusal::Unread(status.message),
        },
        other => Refusal::Unreachable(root_cause(&other)),
    })
}

fn parse(body: &[u8]) -> Result<Value, Refusal> {
    serde_json::from_slice(body)
        .map_err(|error| Refusal::Unreachable(format!("the answer is not JSON: {error}")))
}
