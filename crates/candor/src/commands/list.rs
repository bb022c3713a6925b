//! `candor list`: the served objects, and the state of each.

use candor_api::Kind;
use candor_api::messages::Delivery;
use futures::future::try_join_all;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::cluster::{self, Cluster, Phase, State, Target};
use crate::delivery::older_serving;
use crate::failure::Failure;
use crate::format::{self, Format};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor list
  candor list functions -A
  candor list fn/orders -o json")]
pub(crate) struct List {
    /// Only this kind, or only this object
    #[arg(value_name = "KIND|KIND/NAME", value_parser = selection)]
    only: Option<Selection>,

    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Print the states for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Clone)]
enum Selection {
    Kind(Kind),
    Object(Target),
}

fn selection(text: &str) -> Result<Selection, String> {
    cluster::parse_kind(text).map(Selection::Kind).or_else(|_| text.parse().map(Selection::Object))
}

impl List {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let client = self.cluster.connect().await?;
        let namespace = (!self.all_namespaces).then(|| client.default_namespace());
        let mut params = kube::api::ListParams::default();
        let kinds = match &self.only {
            None => cluster::served_kinds(&client).await?,
            Some(Selection::Kind(kind)) => vec![*kind],
            Some(Selection::Object(target)) => {
                params = params.fields(&format!("metadata.name={}", target.name));
                vec![target.kind]
            }
        };
        let lists = try_join_all(
            kinds.iter().map(|&kind| cluster::list(&client, kind, namespace, &params)),
        )
        .await?;
        let objects: Vec<_> = kinds
            .iter()
            .zip(&lists)
            .flat_map(|(&kind, list)| list.iter().map(move |object| (kind, object)))
            .collect();

        let place = namespace.unwrap_or("the cluster");
        if let (Some(Selection::Object(target)), []) = (&self.only, &objects[..]) {
            return Err(Failure::workload(format!(
                "there is no {target} in {place}\n  hint: `candor list -A` shows what there is"
            )));
        }
        if let Some(format) = self.output {
            return format.print(&Vec::from_iter(objects.into_iter().map(summary)));
        }
        let first = usize::from(!self.all_namespaces);
        let rows = objects.into_iter().map(|object| row(object).split_off(first)).collect();
        let headings = ["NAMESPACE", "NAME", "STATE", "PODS", "AGE", "ADDRESS OR CAUSE"];
        format::print_table(&headings[first..], rows, &format!("objects in {place}"))
    }
}

fn row((kind, object): (Kind, &DynamicObject)) -> Vec<String> {
    let (state, status) = (State::of(object), &object.data["status"]);
    let ready = status["readyReplicas"].as_i64().unwrap_or_default();
    let detail = detail(kind, &state, status);
    vec![
        object.namespace().unwrap_or_default(),
        Target::new(kind, &object.name_any()).to_string(),
        word(&state, object),
        status["replicas"].as_i64().map(|all| format!("{ready}/{all}")).unwrap_or_default(),
        format::age(&object.metadata),
        match older_serving(object).map(|number| format!("revision {number} still serves")) {
            Some(note) if !detail.contains(&note) => format!("{note}: {detail}"),
            _ => detail,
        },
    ]
}

fn detail(kind: Kind, state: &State, status: &Value) -> String {
    match kind {
        _ if state.cause.is_some() => state.summary(),
        Kind::DeploymentConfig => {
            status["latestVersion"].as_i64().map(|it| format!("revision {it}")).unwrap_or_default()
        }
        Kind::NatsTrigger => Delivery::from_report(&status["delivery"].to_string())
            .map(|delivery| delivery.to_string())
            .unwrap_or_default(),
        Kind::ImageStream => status["tagNames"].as_str().unwrap_or_default().to_owned(),
        _ => state.url.clone().unwrap_or_default(),
    }
}

/// To every other command, a sleeping workload is ready.
fn word(state: &State, object: &DynamicObject) -> String {
    match state.phase {
        Phase::Ready if object.data["status"]["asleep"] == true => "asleep".to_owned(),
        phase => phase.to_string(),
    }
}

fn summary((kind, object): (Kind, &DynamicObject)) -> Value {
    let state = State::of(object);
    let mut summary = json!(state);
    summary["state"] = word(&state, object).into();
    summary["kind"] = kind.names().kind.into();
    summary["namespace"] = object.namespace().into();
    summary["name"] = object.name_any().into();
    if let Some(number) = older_serving(object) {
        summary["servingRevision"] = number.into();
    }
    summary
}
