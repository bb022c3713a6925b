//! Finds a model's files, alike whether `modelUri` names a folder or one file.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::StartError;

pub(super) const REQUIREMENTS: &str = "requirements.txt";
const MODEL_SETTINGS: &str = "model-settings.json";
/// Where a pod has the model, which paths in `model-settings.json` may say.
const MOUNT: &str = "/mnt/models";

#[derive(Debug)]
pub(super) struct Files {
    pub(super) folder: PathBuf,
    /// The file that `modelUri` names. A pod sees it as a folder with nothing else.
    pub(super) only: Option<String>,
    pub(super) is_folder: bool,
}

/// What the front needs of MLServer's `model-settings.json`. The worker reads the rest.
#[derive(Debug, Deserialize)]
pub(super) struct ModelSettings {
    #[serde(skip)]
    pub(super) path: PathBuf,
    pub(super) implementation: Option<String>,
    #[serde(default)]
    parameters: Value,
}

impl ModelSettings {
    pub(super) fn takes_frames(&self) -> bool {
        self.parameters["content_type"] == "pd"
    }
}

impl Files {
    pub(super) fn at(source: &Path) -> Result<Self, StartError> {
        let unreadable = |error| StartError::Unit {
            problem: format!("cannot read {}: {error}", source.display()),
            fix: "name the folder that holds the model, or its file",
        };
        let source = source.canonicalize().map_err(unreadable)?;
        if let Some((folder, name)) = source.parent().zip(source.file_name())
            && source.is_file()
        {
            let only = Some(name.to_string_lossy().into());
            return Ok(Self { folder: folder.into(), only, is_folder: false });
        }
        let mut names = names(&source).map_err(unreadable)?;
        names.retain(|name| name != REQUIREMENTS && !name.starts_with('.'));
        let only = names.pop().filter(|name| names.is_empty() && source.join(name).is_file());
        Ok(Self { folder: source, only, is_folder: true })
    }

    pub(super) fn model_settings(&self) -> Result<Option<ModelSettings>, StartError> {
        let path = self.folder.join(MODEL_SETTINGS);
        if self.only.is_some() || !path.exists() {
            return Ok(None);
        }
        let unreadable = |cause: String| StartError::Unit {
            problem: format!("cannot read {MODEL_SETTINGS}: {cause}"),
            fix: "correct it, or remove it",
        };
        let bytes = fs::read(&path).map_err(|error| unreadable(error.to_string()))?;
        let settings = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0);
        let settings = settings.map_err(|error| unreadable(error.to_string()))?;
        Ok(Some(ModelSettings { path, ..settings }))
    }

    /// The saved model, from the model's folder. `usual` are its names, the likeliest first.
    pub(super) fn saved(
        &self,
        usual: &[&str],
        settings: Option<&ModelSettings>,
    ) -> Result<PathBuf, StartError> {
        if let Some(only) = &self.only {
            return Ok(only.into());
        }
        let uri = settings.and_then(|it| it.parameters["uri"].as_str()).unwrap_or_default();
        let named = Path::new(uri.trim_start_matches("file://"));
        let named = named.strip_prefix(MOUNT).unwrap_or(named);
        let candidates: Vec<_> = match self.folder.join(named).is_dir() {
            true => usual.iter().map(|name| named.join(name)).collect(),
            false => vec![named.to_owned()],
        };
        if let Some(found) = candidates.iter().find(|path| self.folder.join(path).is_file()) {
            return Ok(found.clone());
        }
        let wanted: Vec<_> = candidates.iter().map(|path| path.to_string_lossy()).collect();
        let mut present = names(&self.folder)?;
        present.truncate(20);
        let present = if present.is_empty() { "none".to_owned() } else { present.join(", ") };
        Err(StartError::Unit {
            problem: format!(
                "there is no {}; the model's files are: {present}",
                wanted.join(" or ")
            ),
            fix: "rename the saved model, or name its file in modelUri",
        })
    }
}

fn names(folder: &Path) -> std::io::Result<Vec<String>> {
    let entries = fs::read_dir(folder)?.map(|it| Ok(it?.file_name().to_string_lossy().into()));
    let mut names = entries.collect::<std::io::Result<Vec<String>>>()?;
    names.sort();
    Ok(names)
}
