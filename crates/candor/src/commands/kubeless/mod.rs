//! Kubeless's verbs. Each turns flags into an object, which then takes the path of `deploy`.

mod autoscale;
mod cron_run;
mod function;
mod function_flags;
mod nats;
mod top;
mod trigger;

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use candor_api::Kind;
use candor_manifest::Document;
use kube::api::{DynamicObject, PostParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

pub(crate) use self::autoscale::Autoscale;
pub(crate) use self::function::Function;
pub(crate) use self::trigger::Trigger;
use crate::cluster::{self, Cluster, State, Target, failed};
use crate::delivery::{self, Applied, Change, Ending, FIELD_MANAGER, Plan};
use crate::failure::Failure;
use crate::format::{self, Format};
use crate::output;

/// Well past what a cluster takes, so that the size check can say by how much.
const MAX_FILE: u64 = 16 << 20;

/// What every verb that writes takes.
#[derive(clap::Args)]
struct Write {
    /// The object's name
    #[arg(value_parser = cluster::parse_name)]
    name: String,

    /// Print the result, and write nothing
    #[arg(long, visible_alias = "dryrun")]
    dry_run: bool,

    /// The format of --dry-run [default: yaml], or else of the outcome
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    /// How long to wait for it to be ready; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = delivery::parse_duration)]
    wait: Duration,
}

impl Write {
    fn blank(&self, kind: Kind, cluster: &Cluster) -> Value {
        let metadata = json!({"name": self.name, "labels": {"created-by": "kubeless"}});
        let mut object = json!({"apiVersion": kind.names().api_version(), "kind": kind.names().kind, "metadata": metadata, "spec": {}});
        if let Some(namespace) = &cluster.namespace {
            object["metadata"]["namespace"] = namespace.as_str().into();
        }
        object
    }

    /// Refuses what exists: replacing it would drop every setting that the flags leave out.
    async fn create(&self, cluster: &Cluster, objects: Vec<Value>) -> Result<(), Failure> {
        let documents = objects.iter().map(validate).collect::<Result<Vec<_>, _>>()?;
        if self.dry_run {
            return self.print(documents.iter().map(|document| &document.value));
        }
        let client = cluster.connect().await?;
        for served in documents.iter().filter_map(|document| document.served.as_ref()) {
            let target = Target::new(served.kind(), &self.name);
            let existing = target.api(&client).get_metadata_opt(&self.name).await;
            if existing.map_err(|error| failed(format!("read {target}"), &error))?.is_some() {
                return Err(Failure::workload(format!(
                    "{target} already exists in {}\n  hint: change it with the verb `update`, or delete it first",
                    client.default_namespace()
                )));
            }
        }
        delivery::deliver(&client, &Plan::new(documents, None)?, self.ending()).await
    }

    /// Edits the object as it stands, again if someone else wrote to it meanwhile.
    async fn update(
        &self,
        cluster: &Cluster,
        kind: Kind,
        edit: impl Fn(&mut Value) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (client, target) = (cluster.connect().await?, Target::new(kind, &self.name));
        let params =
            PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        let mut retries = 0..5;
        let applied = loop {
            let before = target.get(&client).await?;
            let mut value = json!(before);
            edit(&mut value)?;
            validate(&value)?;
            let edited: DynamicObject = serde_json::from_value(value)
                .map_err(|error| Failure::workload(format!("cannot update {target}: {error}")))?;
            if self.dry_run {
                return self.print([&manifest(edited)]);
            }
            match target.api(&client).replace(&self.name, &params, &edited).await {
                Ok(object) => {
                    break Applied {
                        change: Change::between(&before, &object),
                        object,
                        kind: Some(kind),
                    };
                }
                Err(kube::Error::Api(status))
                    if status.is_conflict() && retries.next().is_some() => {}
                Err(error) => return Err(failed(format!("update {target}"), &error)),
            }
        };
        output::progress(format!("{applied} {}", applied.change));
        delivery::finish(&client, vec![applied], &[], self.ending()).await
    }

    fn print<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) -> Result<(), Failure> {
        let format = self.output.unwrap_or(Format::Yaml);
        match Vec::from_iter(objects)[..] {
            [object] => format.print(object),
            ref items => format.print(&json!({"apiVersion": "v1", "kind": "List", "items": items})),
        }
    }

    fn ending(&self) -> Ending {
        Ending { timeout: self.wait, format: self.output }
    }
}

fn validate(object: &Value) -> Result<Document, Failure> {
    let decoded = candor_api::decode(object);
    for problem in &decoded.problems {
        if problem.is_error() { output::error(problem) } else { output::warning(problem) }
    }
    delivery::check_size(decoded.object.as_ref().ok_or(Failure::REPORTED)?)?;
    Ok(Document { value: decoded.value, served: decoded.object, project: None, origin: "-".into() })
}

/// An object without what the server and the operator added.
fn manifest(object: DynamicObject) -> Value {
    let (types, metadata) = (object.types.unwrap_or_default(), object.metadata);
    let metadata = kube::api::ObjectMeta {
        name: metadata.name,
        namespace: metadata.namespace,
        labels: metadata.labels,
        annotations: metadata.annotations,
        ..Default::default()
    };
    json!({"apiVersion": types.api_version, "kind": types.kind, "metadata": metadata, "spec": object.data["spec"]})
}

/// The field at `path`, made if need be. Whatever is in the way and is not a map is replaced.
fn field<'a>(root: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(root, |value, key| {
        if !value.is_object() {
            *value = json!({});
        }
        &mut value[*key]
    })
}

/// Sets a field if its flag was given.
fn set(root: &mut Value, path: &[&str], flag: Option<impl serde::Serialize>) {
    if let Some(value) = flag {
        *field(root, path) = json!(value);
    }
}

fn remove_from_spec(object: &mut Value, key: &str) -> Option<Value> {
    object.get_mut("spec")?.as_object_mut()?.remove(key)
}

fn read_file(path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    match read {
        Ok(size) if size as u64 <= MAX_FILE => Ok(bytes),
        Ok(_) => Err(Failure::workload(format!(
            "{} is larger than a cluster can hold\n  hint: put code of this size at a URL, or in an image",
            path.display()
        ))),
        Err(error) => Err(Failure::unable(format!("cannot read {}: {error}", path.display()))),
    }
}

/// Reads a text file, without the byte order mark that some editors add.
fn read_text(path: &Path) -> Result<String, Failure> {
    let text = String::from_utf8(read_file(path)?).map_err(|_| {
        Failure::workload(format!(
            "{} is not UTF-8 text\n  hint: save it with the encoding UTF-8",
            path.display()
        ))
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// What every `list` takes.
#[derive(clap::Args)]
struct Listing {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Print the whole objects, or more columns
    #[arg(short, long = "output", visible_alias = "out", value_name = "FORMAT")]
    out: Option<Layout>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Layout {
    Json,
    Yaml,
    Wide,
}

/// A heading, and the JSON pointer to its value.
type Column = (&'static str, &'static str);

impl Listing {
    async fn objects(&self, client: &Client, kind: Kind) -> Result<Vec<DynamicObject>, Failure> {
        let namespace = (!self.all_namespaces).then(|| client.default_namespace());
        cluster::list(client, kind, namespace, &Default::default()).await
    }

    async fn run(&self, cluster: &Cluster, kind: Kind, columns: &[Column]) -> Result<(), Failure> {
        self.print(
            self.objects(&cluster.connect().await?, kind).await?,
            columns,
            kind.names().plural,
        )
    }

    fn print(
        &self,
        mut objects: Vec<DynamicObject>,
        columns: &[Column],
        things: &str,
    ) -> Result<(), Failure> {
        objects.iter_mut().for_each(|object| object.metadata.managed_fields = None);
        let wide: &[_] = match self.out {
            Some(Layout::Json) => return Format::Json.print(&objects),
            Some(Layout::Yaml) => return Format::Yaml.print(&objects),
            Some(Layout::Wide) => &[("ADDRESS", "/status/url"), ("WARNINGS", "/status/warnings")],
            None => &[],
        };
        let columns = [columns, wide].concat();
        let row = |object: &DynamicObject| {
            let state = State::of(object);
            let status = state.cause.map_or(state.phase.to_string(), |cause| cause.code);
            let cells = columns.iter().map(|(_, pointer)| cell(object.data.pointer(pointer)));
            [object.name_any(), object.namespace().unwrap_or_default()]
                .into_iter()
                .chain(cells)
                .chain([status])
                .collect()
        };
        let headings = ["NAME", "NAMESPACE"]
            .into_iter()
            .chain(columns.iter().map(|column| column.0))
            .chain(["STATUS"]);
        format::print_table(&Vec::from_iter(headings), objects.iter().map(row).collect(), things)
    }
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(items)) => Vec::from_iter(items.iter().map(Some).map(cell)).join(", "),
        Some(other) => other.to_string(),
    }
}

/// What every `delete` takes.
#[derive(clap::Args)]
struct Removal {
    /// The object's name
    #[arg(value_parser = cluster::parse_name)]
    name: String,
}

impl Removal {
    async fn run(&self, cluster: &Cluster, kind: Kind) -> Result<(), Failure> {
        super::delete::delete(&cluster.connect().await?, &Target::new(kind, &self.name), false)
            .await
    }
}
