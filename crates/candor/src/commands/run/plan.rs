//! Turns the input into what this machine can serve, and says what it leaves out.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use candor_api::{Function, HttpTrigger, Served};
use candor_manifest::Document;
use candor_runtime::local::{Access, Definition, Model, Plan, Route};
use candor_runtime::{Htpasswd, Origins};

use super::consumers::Wanted;
use super::environment::{Source, Sources};
use super::units::{UnitFlag, Units};

pub(super) struct Planned {
    pub(super) functions: Plan,
    pub(super) consumers: Vec<Wanted>,
    pub(super) models: Vec<Model>,
    /// The files and folders that the models are loaded from.
    pub(super) model_paths: Vec<PathBuf>,
    pub(super) warnings: Vec<String>,
}

/// Gives the plan, or the reason why there is none.
pub(super) fn plan(documents: &[Document], flags: &[UnitFlag]) -> Result<Planned, String> {
    let sources = Sources(documents);
    let mut units = Units::new(&sources, flags);
    let models = units.plan()?;
    let (mut plan, mut warnings) = (Plan::default(), units.warnings);
    let (mut functions, mut triggers) = (Vec::new(), Vec::new());
    for served in documents.iter().filter_map(|document| document.served.as_ref()) {
        #[deny(clippy::wildcard_enum_match_arm, reason = "each kind is run or left out on purpose")]
        match served {
            Served::Function(function) => {
                functions.push(function);
                plan.functions.extend(define(function, &sources, &mut warnings))
            }
            Served::HttpTrigger(trigger) => {
                plan.routes.push(route(trigger, &sources, &mut warnings))
            }
            Served::CronJobTrigger(trigger) => plan.schedules.push(trigger.spec.clone()),
            Served::NatsTrigger(trigger) => triggers.push(trigger),
            Served::DeploymentConfig(config) => warnings.push(format!(
                "deploymentconfig/{} is left out: it runs an image, which needs a cluster",
                config.name()
            )),
            Served::SeldonDeployment(_) | Served::ImageStream(_) => {}
            _ => {}
        }
    }
    let mut names = BTreeSet::new();
    if let Some(twin) = plan.functions.iter().find(|function| !names.insert(&function.name)) {
        return Err(format!(
            "function/{} is in two namespaces, which would share one path here; run them separately",
            twin.name
        ));
    }
    if plan.functions.is_empty() && models.is_empty() {
        let reasons: String = warnings.iter().map(|warning| format!("\n  {warning}")).collect();
        let hint = match warnings.is_empty() {
            true => "`candor init python DIR` writes one",
            false => "`candor deploy` takes the same paths, and runs them on a cluster",
        };
        return Err(format!(
            "the input holds no function or model to run{reasons}\n  hint: {hint}"
        ));
    }
    // The loader has warned of triggers whose function is elsewhere.
    plan.routes.retain(|route| names.contains(&route.trigger.function_name));
    plan.schedules.retain(|schedule| names.contains(&schedule.function_name));
    functions.retain(|function| names.iter().any(|name| *name == function.name()));
    let mut consumers = Vec::new();
    for trigger in triggers {
        match Wanted::new(trigger, &functions, &sources) {
            Ok(wanted) => consumers.push(wanted),
            Err(why) => warnings.push(format!("natstrigger/{} is left out: {why}", trigger.name())),
        }
    }
    Ok(Planned { functions: plan, consumers, models, model_paths: units.paths, warnings })
}

fn define(
    function: &Function,
    sources: &Sources<'_>,
    warnings: &mut Vec<String>,
) -> Option<Definition> {
    let (name, spec) = (function.name(), &function.spec);
    let mut warn = |text: String| warnings.push(format!("function/{name} {text}"));
    if let Some(image) = spec.image() {
        if spec.function.is_empty() || spec.runtime.parse::<candor_api::Runtime>().is_err() {
            warn(format!("is left out: its code is in the image {image}, which needs a cluster"));
            return None;
        }
        warn(format!("runs here from its code, without its image {image}"));
    }
    let container = spec.container();
    for mount in container.volume_mounts.iter().flatten() {
        warn(format!("runs here without its volume at {}", mount.mount_path));
    }
    let env = sources.environment(&function.metadata, &container, &mut warn);
    Some(Definition { name: name.to_owned(), spec: spec.clone(), env })
}

fn route(trigger: &HttpTrigger, sources: &Sources<'_>, warnings: &mut Vec<String>) -> Route {
    let access = match &trigger.spec.basic_auth_secret {
        None => Access::Open,
        Some(secret) => users(secret, trigger, sources).map(Arc::new).map_or_else(
            |reason| {
                warnings.push(format!(
                    "httptrigger/{} is closed at {}: {reason}. Pass a file with that Secret, whose key `auth` holds the output of `htpasswd -n USER`",
                    trigger.name(),
                    trigger.spec.path()
                ));
                Access::Refused(reason)
            },
            Access::Password,
        ),
    };
    let annotations = trigger.metadata.annotations.clone().unwrap_or_default();
    Route {
        trigger: trigger.spec.clone(),
        access,
        origins: Origins::of(&trigger.spec, &annotations),
    }
}

fn users(secret: &str, trigger: &HttpTrigger, sources: &Sources<'_>) -> Result<Htpasswd, String> {
    let data = sources.data(Source::Secret, secret, trigger.namespace())?;
    // Traefik also reads the key `users`.
    let file = data
        .get("auth")
        .or(data.get("users"))
        .ok_or(format!("the Secret {secret} has no key `auth`"))?;
    Htpasswd::parse(file).map_err(|error| format!("the Secret {secret} cannot be used, as {error}"))
}
