//! `candor call`: sends one request through the API server's Service proxy.

use std::io::{IsTerminal, Read};
use std::time::Duration;

use bytes::Bytes;
use candor_api::Kind;
use candor_runtime::{Sender, event_headers};
use http::header::CONTENT_TYPE;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Response, Uri};
use k8s_openapi::api::core::v1::Service;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep};

use crate::cluster::{self, Cluster, Phase, State, Target, failed, sleepers};
use crate::failure::Failure;
use crate::output;

const MAX_DATA: u64 = 100 << 20;
/// How long a Service's endpoints may lag behind a ready status.
const ENDPOINT_LAG: Duration = Duration::from_secs(5);
/// As long as the activator would hold the call.
const WAKING: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor call orders
  candor call orders -d '{\"item\": 7}'
  candor call fn/thumbnail -d @photo.png > small.png
  candor call dc/shop --path /healthz
  candor call sdep/iris -d '{\"data\": {\"ndarray\": [[5.1, 3.5, 1.4, 0.2]]}}'

Prints the answer's body. Exits with 1 unless its status is 2xx.")]
#[group(skip)]
pub(crate) struct Call {
    /// What to call; a trigger stands for its function, and a cron trigger sends its payload
    #[arg(value_name = "[KIND/]NAME")]
    target: Target,

    /// POST this text, a file's content, or standard input; without it the call is a GET
    #[arg(short, long, value_name = "DATA|@FILE|-", allow_hyphen_values = true)]
    data: Option<String>,

    /// The path and query to request of a DeploymentConfig [default: /]
    #[arg(long, value_parser = parse_path)]
    path: Option<String>,
}

fn parse_path(text: &str) -> Result<String, &'static str> {
    let path = text.trim_start_matches('/');
    let parsed = format!("/{path}").parse::<PathAndQuery>();
    let parsed = parsed.map_err(|_| "write it as in a URL, with %20 for a space")?;
    // It follows the Service's address on the API server, which it must not leave.
    let steps = parsed.path().to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/");
    match steps.split('/').any(|step| step == "..") {
        true => Err("write it without `..`"),
        false => Ok(path.to_owned()),
    }
}

impl Call {
    pub(crate) async fn run(self, cluster: &Cluster) -> Result<(), Failure> {
        let body = self.data.map(read_data).transpose()?;
        if self.target.kind == Kind::SeldonDeployment && body.is_none() {
            return Err(Failure::unable(format!(
                "{} needs data to predict from\n  hint: add -d '{{\"data\": {{\"ndarray\": [[1, 2]]}}}}', or -d @FILE",
                self.target
            )));
        }
        if self.target.kind == Kind::ImageStream {
            return Err(Failure::unable(
                "an ImageStream serves nothing\n  hint: call the DeploymentConfig that runs it",
            ));
        }
        if self.path.is_some() && self.target.kind != Kind::DeploymentConfig {
            return Err(Failure::unable("--path is for a DeploymentConfig"));
        }
        let client = cluster.connect_without_retries().await?;
        let response =
            send(&client, self.target.clone(), self.path.unwrap_or_default(), body).await?;
        let body = response.body();
        if !std::io::stdout().is_terminal() {
            output::data(body)?;
        } else if !body.is_empty() {
            output::result(String::from_utf8_lossy(body).trim_end_matches('\n'))?;
        }
        if response.status().is_success() {
            return Ok(());
        }
        let (target, namespace) = (self.target, client.default_namespace());
        let (status, logs) =
            (response.status(), format!("read `candor logs {target} -n {namespace}`"));
        let hint = match (status.as_u16(), target.kind) {
            (400, Kind::SeldonDeployment) => {
                "send the model's protocol; Seldon's is -d '{\"data\": {\"ndarray\": [[1, 2]]}}'"
                    .to_owned()
            }
            (404, Kind::DeploymentConfig) => {
                format!("name a path that it serves with --path, or {logs}")
            }
            _ => logs,
        };
        Err(Failure::workload(format!("{target} answered {status}\n  hint: {hint}")))
    }
}

fn read_data(data: String) -> Result<Bytes, Failure> {
    let (name, source): (_, std::io::Result<Box<dyn Read>>) = match data.strip_prefix('@') {
        Some("-") => ("standard input", Ok(Box::new(std::io::stdin()))),
        None if data == "-" => ("standard input", Ok(Box::new(std::io::stdin()))),
        Some(path) => (path, std::fs::File::open(path).map(|file| Box::new(file) as _)),
        None => return Ok(data.into()),
    };
    let mut bytes = Vec::new();
    match source.and_then(|source| source.take(MAX_DATA + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 <= MAX_DATA => Ok(bytes.into()),
        Ok(_) => Err(Failure::unable(format!(
            "{name} holds more than {} MiB, the most that a call sends",
            MAX_DATA >> 20
        ))),
        Err(error) => Err(Failure::unable(format!("cannot read the data from {name}: {error}"))),
    }
}

async fn send(
    client: &Client,
    mut target: Target,
    path: String,
    mut body: Option<Bytes>,
) -> Result<Response<Bytes>, Failure> {
    let mut object = target.get(client).await?;
    let mut sender = Sender::CommandLine;
    if target.kind == Kind::CronJobTrigger {
        let payload = Some(&object.data["spec"]["payload"]).filter(|it| !it.is_null());
        (sender, body) = (Sender::Cron, body.or(payload.map(|it| it.to_string().into())));
    }
    if let Some(function) = object.data["spec"]["function-name"].as_str() {
        target = Target::new(Kind::Function, function);
        object = target.get(client).await?;
    }
    let route = match target.kind {
        Kind::SeldonDeployment => Route::to_model(&target, &object)?,
        Kind::DeploymentConfig => {
            Route::to_app(client, &target, &object, path, body.as_deref()).await?
        }
        _ => Route::to_function(&target, &object, sender, body.as_deref().unwrap_or_default()),
    };
    let started = Instant::now();
    loop {
        let attempt = attempt(client, &route, body.clone()).await;
        if let Some(response) =
            attempt.map_err(|error| unanswered(client, &target, &route, &error))?
        {
            return Ok(response);
        }
        let object = target.get(client).await?;
        let is_asleep = object.data["status"]["asleep"].as_bool();
        // The proxy reads a Service's Endpoints, which never lead to the activator.
        if is_asleep == Some(true) {
            let is_child = |it: &DynamicObject| {
                cluster::children(&object).any(|child| child == ("Deployment", &it.name_any()))
            };
            sleepers::wake(client, Some(client.default_namespace()), is_child).await?;
        }
        let state = State::of(&object);
        let cause = match state.phase {
            Phase::Ready | Phase::Progressing if is_asleep.is_some() && started.elapsed() < WAKING => {
                sleep(Duration::from_millis(100)).await;
                continue;
            }
            Phase::Ready if started.elapsed() < ENDPOINT_LAG => {
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            Phase::Ready => "its Service has no endpoints\n  hint: check that it has replicas, and that the Service selects them".to_owned(),
            _ => state.explanation(),
        };
        return Err(Failure::workload(format!("{target} has no pod to answer: {cause}")));
    }
}

/// The API server reports a pod that it cannot reach as a failure of its own.
fn unanswered(client: &Client, target: &Target, route: &Route, error: &kube::Error) -> Failure {
    let cause = match error {
        kube::Error::Api(status) => status.message.strip_prefix("error trying to reach service: "),
        _ => None,
    };
    let Some(cause) = cause else { return failed(format!("call {target}"), error) };
    Failure::workload(format!(
        "the pod of {target} did not answer: {cause}\n  hint: check that the targetPort of service/{} is the port that it listens on, and read `candor logs {target} -n {}`",
        route.service,
        client.default_namespace()
    ))
}

/// Where a call goes, and what it says of its body.
struct Route {
    service: String,
    /// Without one, the Service's first.
    port: Option<i32>,
    path: String,
    headers: HeaderMap,
}

impl Route {
    fn to_function(target: &Target, function: &DynamicObject, sender: Sender, body: &[u8]) -> Self {
        let service = cluster::children(function).find(|(kind, _)| *kind == "Service");
        Self {
            service: service.map_or(target.name.as_str(), |(_, name)| name).to_owned(),
            port: None,
            path: String::new(),
            headers: event_headers(sender, body),
        }
    }

    /// Of the Services that select a config's pods, its namesake, or else the first by name.
    async fn to_app(
        client: &Client,
        target: &Target,
        config: &DynamicObject,
        path: String,
        body: Option<&[u8]>,
    ) -> Result<Self, Failure> {
        let labels = &config.data["spec"]["template"]["metadata"]["labels"];
        let is_met = |(key, value): (&String, &String)| {
            labels[key] == **value || (key == "deploymentconfig" && *value == target.name)
        };
        let selects = |service: &Service| {
            let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
            selector.is_some_and(|it| !it.is_empty() && it.iter().all(is_met))
        };
        let all =
            Api::<Service>::default_namespaced(client.clone()).list(&ListParams::default()).await;
        let all = all.map_err(|error| failed(format!("find the Service of {target}"), &error))?;
        let names = all.into_iter().filter(selects).map(|service| service.name_any());
        let service =
            names.min_by_key(|name| (*name != target.name, name.clone())).ok_or_else(|| {
                Failure::workload(format!(
                    "no Service selects the pods of {target}\n  hint: add one to its manifest; if it has one, `candor why -n {}` shows how the selector differs",
                    client.default_namespace()
                ))
            })?;
        let content_type =
            body.and_then(|body| event_headers(Sender::CommandLine, body).remove(CONTENT_TYPE));
        let headers = content_type.map(|value| (CONTENT_TYPE, value)).into_iter().collect();
        Ok(Self { service, port: None, path, headers })
    }

    /// The status's address has the path that suits the model's protocol.
    fn to_model(target: &Target, model: &DynamicObject) -> Result<Self, Failure> {
        let url = model.data["status"]["url"].as_str().and_then(|url| url.parse::<Uri>().ok());
        let Some(url) = url else {
            let cause = State::of(model).explanation();
            return Err(Failure::workload(format!("{target} has no address: {cause}")));
        };
        let json = HeaderValue::from_static("application/json");
        Ok(Self {
            service: url.host().and_then(|host| host.split('.').next()).unwrap_or_default().into(),
            port: url.port_u16().map(i32::from),
            path: url.path().trim_start_matches('/').to_owned(),
            headers: HeaderMap::from_iter([(CONTENT_TYPE, json)]),
        })
    }
}

/// None if there was nowhere to send the request, so that it is safe to try again.
async fn attempt(
    client: &Client,
    route: &Route,
    body: Option<Bytes>,
) -> kube::Result<Option<Response<Bytes>>> {
    let found = Api::<Service>::default_namespaced(client.clone()).get_opt(&route.service).await?;
    let Some(first) = found.and_then(|found| found.spec?.ports?.into_iter().next()) else {
        return Ok(None);
    };
    let destination = format!("services/{}:{}", route.service, route.port.unwrap_or(first.port));
    match cluster::proxy(client, &destination, &route.path, route.headers.clone(), body).await {
        Err(kube::Error::Api(status)) if status.message.starts_with("no endpoints available") => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
