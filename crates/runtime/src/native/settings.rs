//! What a unit's parameters and variables ask of its server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use candor_api::model::{Node, Protocol, Provider};
use serde_json::{Value, json};

use super::files::{Files, ModelSettings};
use crate::StartError;
use crate::log::Log;

pub(super) const MAX_BATCH_SIZE: usize = candor_api::model::MAX_BATCH_SIZE;
const MAX_BATCH_SECONDS: f64 = 60.0;
const DEFAULT_BATCH_SECONDS: f64 = 0.002;
const MAX_THREADS: usize = 256;
const THREADS_VARIABLE: &str = "GUNICORN_THREADS";
const SKLEARN_FILES: &[&str] = &["model.joblib", "model.pickle", "model.pkl"];
const XGBOOST_FILES: &[&str] = &["model.bst", "model.json", "model.ubj"];

#[derive(Debug, PartialEq)]
pub(super) enum Server {
    /// Without a class, the worker looks for the obvious one.
    Python {
        module: String,
        class: Option<String>,
    },
    /// With the saved model's path from its folder.
    Sklearn(PathBuf),
    Xgboost(PathBuf),
}

impl Server {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Python { .. } => "PYTHON_SERVER",
            Self::Sklearn(_) => "SKLEARN_SERVER",
            Self::Xgboost(_) => "XGBOOST_SERVER",
        }
    }

    pub(super) fn file(&self) -> Option<&Path> {
        match self {
            Self::Python { .. } => None,
            Self::Sklearn(file) | Self::Xgboost(file) => Some(file),
        }
    }
}

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) server: Server,
    pub(super) folder: PathBuf,
    pub(super) wants_numpy: bool,
    pub(super) wants_pandas: bool,
    pub(super) wants_yaml: bool,
    /// Whether only the version that saved the model may load it.
    pub(super) checks_version: bool,
    model_settings: Option<PathBuf>,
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
        let files = Files::at(source)?;
        // Only MLServer reads this file, and only V2 has MLServer.
        let model_settings = if protocol == Protocol::V2 { files.model_settings()? } else { None };
        let mut parameters = node.parameters.clone();
        let server = server(&node.provider, &files, model_settings.as_ref(), &mut parameters)?;
        let folder = files.folder;
        let is_python = server.file().is_none();
        let checks_version =
            take(&mut parameters, "check_version", "set it to true or false", |_| true)?;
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
        let is_read =
            |name: &str| is_python || (name == "method" && matches!(server, Server::Sklearn(_)));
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
            wants_pandas: model_settings.as_ref().is_some_and(ModelSettings::takes_frames),
            wants_yaml,
            checks_version: checks_version.unwrap_or(true),
            model_settings: model_settings.map(|settings| settings.path),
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
            Server::Sklearn(_) => "the scikit-learn model".to_owned(),
            Server::Xgboost(_) => "the XGBoost model".to_owned(),
        }
    }

    /// The worker's variables.
    pub(super) fn variables(&self, node: &Node, uses_seldon_core: bool) -> Vec<(String, String)> {
        let (module, class) = match &self.server {
            Server::Python { module, class } => (Some(module), class.as_ref()),
            Server::Sklearn(_) | Server::Xgboost(_) => (None, None),
        };
        let settings = json!({
            "server": self.server.name(),
            "file": self.server.file().map(Path::to_string_lossy),
            "modelSettings": self.model_settings.as_deref().map(Path::to_string_lossy),
            "checkVersion": self.checks_version,
            "seldonCore": uses_seldon_core,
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

/// A Python file stands in for the unit, whatever its provider.
fn server(
    provider: &Provider,
    files: &Files,
    model_settings: Option<&ModelSettings>,
    parameters: &mut BTreeMap<String, Value>,
) -> Result<Server, StartError> {
    let file = files.only.as_ref().and_then(|name| name.strip_suffix(".py")).map(str::to_owned);
    let saved = |runtime: &str, usual| {
        let implementation = model_settings.and_then(|it| it.implementation.as_deref());
        match implementation.filter(|name| !name.starts_with(runtime)) {
            Some(other) => Err(StartError::Unit {
                problem: format!("its model-settings.json asks for the runtime {other}"),
                fix: "run MLServer's image, or write the model as a class for PYTHON_SERVER",
            }),
            None => files.saved(usual, model_settings),
        }
    };
    match (provider, &file) {
        (Provider::Server(name), None) if name == "SKLEARN_SERVER" => {
            return saved("mlserver_sklearn.", SKLEARN_FILES).map(Server::Sklearn);
        }
        (Provider::Server(name), None) if name == "XGBOOST_SERVER" => {
            return saved("mlserver_xgboost.", XGBOOST_FILES).map(Server::Xgboost);
        }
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
    // A folder's `Model.py` and `module.Class` mean the same, whatever else the folder holds.
    let is_chosen = |file: &String| path.as_ref().map_or(file == "Model", |it| it.contains('.'));
    Ok(match (file.filter(|file| !(files.is_folder && is_chosen(file))), halves) {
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
