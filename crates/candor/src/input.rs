//! The manifests that a command is given.

use std::io::Write;
use std::path::PathBuf;

use candor_manifest::{Loaded, Options};

use crate::failure::Failure;

#[derive(clap::Args, Clone)]
pub(crate) struct Input {
    /// Manifests, folders of them, folders with a serverless.yml, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub(crate) paths: Vec<PathBuf>,

    /// The value of ${opt:KEY} in a serverless.yml; may be repeated
    #[arg(short, long = "param", value_name = "KEY=VALUE", value_parser = parameter)]
    parameters: Vec<(String, String)>,
}

impl Input {
    /// Loads the paths without printing anything, whatever mistakes they have.
    pub(crate) fn read(&self) -> Result<Loaded, Failure> {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let options =
            Options { parameters: self.parameters.iter().cloned().collect(), environment };
        candor_manifest::load(&self.paths, &options).map_err(Failure::unable)
    }

    /// Loads the paths and prints their mistakes. Fails if any is an error.
    pub(crate) fn load(&self) -> Result<Loaded, Failure> {
        let loaded = self.read()?;
        for diagnostic in &loaded.diagnostics {
            // With stderr gone, nowhere is left to report that.
            let _ = anstream::stderr().write_all(format!("{diagnostic:#}\n\n").as_bytes());
        }
        if loaded.has_errors() { Err(Failure::REPORTED) } else { Ok(loaded) }
    }
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
