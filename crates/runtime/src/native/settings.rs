//! What a unit's parameters and variables ask of its server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use candor_api::model::{Node, Protocol, Provider};
use serde_json::{Value, json};

use crate::StartError;
use crate::log::Log;

pub(super) const MAX_BATCH_SIZE: usize = candor_api::model::MAX_BATCH_SIZE;
const MAX_BATCH_SECONDS: f64 = 60.0;
const DEFAULT_BATCH_SECONDS: f64 = 0.002;
const MAX_THREADS: usize = 256;
const THREADS_VARIABLE: &str = "GUNICORN_THREADS";

#[derive(Debug, PartialEq)]
pub(super) enum Server {
    /// Without a class, the worker looks for the obvious one.
    Python {
        module: String,
        class: Option<String>,
    },
    Sklearn,
    Xgboost,
}

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) server: Server,
    pub(super) folder: PathBuf,
    pub(super) wants_numpy: bool,
    pub(super) wants_yaml: bool,
    batch_size: usize,
    batch_seconds: f64,
    threads: usize,
    /// Those that are left for the model.
    parameters: BTreeMap<String, Value>,
}

impl Settings {
    pub(super) fn read(
        node: &Node,
        source: &Path,
        protocol: Protocol,
        env: &[(String, String)],
        log: &Log,
    ) -> Result<Self, StartError> {
        if protocol == Protocol::Tensorflow {
            let problem = "its server does not speak the protocol tensorflow".to_owned();
            return Err(StartError::Unit { problem, fix: "set protocol to seldon or v2" });
        }
        let source = source.canonicalize().map_err(|error| StartError::Unit {
            problem: format!("cannot read {}: {error}", source.display()),
            fix: "name the folder that holds the model, or its Python file",
        })?;
        let (folder, file) = match (source.parent(), source.extension(), source.file_stem()) {
            (Some(folder), Some(ending), Some(stem)) if ending == "py" && source.is_file() => {
                (folder.to_owned(), Some(stem.to_string_lossy().into_owned()))
            }
            (Some(folder), ..) if source.is_file() => (folder.to_owned(), None),
            _ => (source, None),
        };

        let mut parameters = node.parameters.clone();
        let server = server(&node.provider, file, &mut parameters)?;
        let is_python = matches!(server, Server::Python { .. });
        let wants_numpy = !is_python
            || take(&mut parameters, "numpy", "set it to true or false", |_| true)?.unwrap_or(true);
        let batch_size = take(
            &mut parameters,
            "max_batch_size",
            "set it to a number of calls, up to 1024",
            |size| *size <= MAX_BATCH_SIZE,
        )?;
        let batch_seconds = take(
            &mut parameters,
            "max_batch_time",
            "set it to seconds, from 0 to 60",
            |seconds| (0.0..=MAX_BATCH_SECONDS).contains(seconds),
        )?;
        if batch_seconds.is_some() && batch_size.is_none() {
            log.warning("the parameter max_batch_time has no effect without max_batch_size");
        }
        let is_read = |name: &str| is_python || (name == "method" && server == Server::Sklearn);
        for name in parameters.keys().filter(|name| !is_read(name) && *name != "model_uri") {
            log.warning(format!("its server has no parameter {name}, which is ignored"));
        }

        let variable = |name: &str| {
            let own = env.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.clone());
            own.or_else(|| std::env::var(name).ok())
        };
        let threads =
            variable(THREADS_VARIABLE).map_or(Ok(1), |value| match value.trim().parse() {
                Ok(count @ 1..=MAX_THREADS) => Ok(count),
                _ => Err(StartError::Setting { name: THREADS_VARIABLE, value, most: MAX_THREADS }),
            })?;
        let is_yaml = |text: String| !text.is_empty() && text.parse::<Value>().is_err();
        let wants_yaml = variable("MODEL_METADATA").is_some_and(is_yaml)
            || (!is_python && folder.join("metadata.yaml").exists());
        Ok(Self {
            server,
            folder,
            wants_numpy,
            wants_yaml,
            batch_size: batch_size.unwrap_or(1).max(1),
            batch_seconds: batch_seconds.unwrap_or(DEFAULT_BATCH_SECONDS),
            threads,
            parameters,
        })
    }

    /// What is being loaded, for messages.
    pub(super) fn subject(&self) -> String {
        match &self.server {
            Server::Python { class: Some(class), .. } => format!("the class {class}"),
            Server::Python { module, .. } => format!("the class in {module}.py"),
            Server::Sklearn => "the scikit-learn model".to_owned(),
            Server::Xgboost => "the XGBoost model".to_owned(),
        }
    }

    /// The worker's variables.
    pub(super) fn variables(&self, node: &Node) -> Vec<(String, String)> {
        let (server, module, class) = match &self.server {
            Server::Python { module, class } => ("PYTHON_SERVER", Some(module), class.as_ref()),
            Server::Sklearn => ("SKLEARN_SERVER", None, None),
            Server::Xgboost => ("XGBOOST_SERVER", None, None),
        };
        let settings = json!({
            "server": server,
            "module": module,
            "class": class,
            "parameters": self.parameters,
            "numpy": self.wants_numpy,
            "batchSize": self.batch_size,
            "batchSeconds": self.batch_seconds,
            "threads": self.threads,
        });
        let always = [
            ("CANDOR_MODEL", settings.to_string()),
            ("PREDICTIVE_UNIT_ID", node.name.clone()),
            // The folder is the user's own, and `deploy` ships it.
            ("PYTHONDONTWRITEBYTECODE", "1".to_owned()),
        ];
        let image = node.image.clone().map(|image| ("PREDICTIVE_UNIT_IMAGE", image));
        always.into_iter().chain(image).map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

/// `file` is the module that stands in for the unit, whatever its provider.
fn server(
    provider: &Provider,
    file: Option<String>,
    parameters: &mut BTreeMap<String, Value>,
) -> Result<Server, StartError> {
    match (provider, &file) {
        (Provider::Server(name), None) if name == "SKLEARN_SERVER" => return Ok(Server::Sklearn),
        (Provider::Server(name), None) if name == "XGBOOST_SERVER" => return Ok(Server::Xgboost),
        (Provider::Server(name), None) if name != "PYTHON_SERVER" => {
            return Err(StartError::Unit {
                problem: format!("Candor has no server of its own for {name}"),
                fix: "run its usual image, or use PYTHON_SERVER, SKLEARN_SERVER or XGBOOST_SERVER",
            });
        }
        _ => {}
    }
    let is_dotted_name = |path: &String| path.split('.').all(|part| !part.is_empty());
    let path = take(parameters, "class", "write it as Class or module.Class", is_dotted_name)?;
    let halves = path.as_deref().map(|path| path.rsplit_once('.').unwrap_or((path, path)));
    let class = halves.map(|(_, class)| class.to_owned());
    Ok(match (file, halves) {
        (Some(module), _) => Server::Python { module, class },
        (None, Some((module, _))) => Server::Python { module: module.replace('.', "/"), class },
        (None, None) => Server::Python { module: "Model".into(), class: Some("Model".into()) },
    })
}

/// Removes a parameter of ours. Its declared type does not matter, if its text fits.
fn take<T: std::str::FromStr>(
    parameters: &mut BTreeMap<String, Value>,
    name: &str,
    fix: &'static str,
    is_valid: impl Fn(&T) -> bool,
) -> Result<Option<T>, StartError> {
    let Some(value) = parameters.remove(name) else { return Ok(None) };
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match text.trim().parse().ok().filter(is_valid) {
        Some(parsed) => Ok(Some(parsed)),
        None => Err(StartError::Unit { problem: format!("its parameter {name} is {value}"), fix }),
    }
}
