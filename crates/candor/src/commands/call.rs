//! `candor call`: sends one request through the API server's Service proxy.

use std::io::{IsTerminal, Read};
use std::time::Duration;

use bytes::Bytes;
use candor_api::Kind;
use candor_runtime::{Sender, event_headers};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, Uri};
use k8s_openapi::api::core::v1::Service;
use kube::api::DynamicObject;
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use crate::cluster::{self, Cluster, Phase, State, Target, failed};
use crate::failure::Failure;
use crate::output;

const MAX_DATA: u64 = 100 << 20;
/// How long a Service's endpoints may lag behind a ready status.
const ENDPOINT_LAG: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor call orders
  candor call orders -d '{\"item\": 7}'
  candor call fn/thumbnail -d @photo.png > small.png
  candor call sdep/iris -d '{\"data\": {\"ndarray\": [[5.1, 3.5, 1.4, 0.2]]}}'

Prints the answer's body. Exits with 1 unless its status is 2xx.")]
#[group(skip)]
pub(crate) struct Call {
    /// What to call; a trigger stands for its function
    #[arg(value_name = "[KIND/]NAME")]
    target: Target,

    /// POST this text, a file's content, or standard input; without it the call is a GET
    #[arg(short, long, value_name = "DATA|@FILE|-", allow_hyphen_values = true)]
    data: Option<String>,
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
        let client = cluster.connect_without_retries().await?;
        let response = send(&client, self.target.clone(), body).await?;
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
        Err(Failure::workload(format!(
            "{target} answered {}\n  hint: read `candor logs {target} -n {namespace}`",
            response.status()
        )))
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
    body: Option<Bytes>,
) -> Result<Response<Bytes>, Failure> {
    let mut object = target.get(client).await?;
    if let Some(function) = object.data["spec"]["function-name"].as_str() {
        target = Target::new(Kind::Function, function);
        object = target.get(client).await?;
    }
    let route = match target.kind {
        Kind::SeldonDeployment => Route::to_model(&target, &object)?,
        _ => Route::to_function(&target, &object, body.as_deref().unwrap_or_default()),
    };
    let deadline = Instant::now() + ENDPOINT_LAG;
    loop {
        let attempt = attempt(client, &route, body.clone()).await;
        if let Some(response) = attempt.map_err(|error| failed(format!("call {target}"), &error))? {
            return Ok(response);
        }
        let state = State::of(&target.get(client).await?);
        let cause = match state.phase {
            Phase::Ready if Instant::now() < deadline => {
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            Phase::Ready => "its Service has no endpoints\n  hint: check that it has replicas, and that the Service selects them".to_owned(),
            _ => state.explanation(),
        };
        return Err(Failure::workload(format!("{target} has no pod to answer: {cause}")));
    }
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
    fn to_function(target: &Target, function: &DynamicObject, body: &[u8]) -> Self {
        let service = cluster::children(function).find(|(kind, _)| *kind == "Service");
        Self {
            service: service.map_or(target.name.as_str(), |(_, name)| name).to_owned(),
            port: None,
            path: String::new(),
            headers: event_headers(Sender::CommandLine, body),
        }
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
