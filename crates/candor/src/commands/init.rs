//! `candor init`: writes a small working project.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::failure::Failure;
use crate::output;

/// The length of a DNS label, which bounds most names in Kubernetes.
const MAX_NAME_LENGTH: usize = 63;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  candor init python greeter && candor run greeter")]
pub(crate) struct Init {
    /// A function in Python or Node, or a model in Python
    #[arg(value_name = "KIND")]
    project: Project,
    /// The folder to write to, created if it is missing. No file in it is overwritten
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Project {
    Python,
    Node,
    Model,
}

impl Project {
    /// The name and text of each file.
    fn templates(self) -> [(&'static str, &'static str); 3] {
        match self {
            Self::Python => [
                ("serverless.yml", include_str!("../../templates/python/serverless.yml")),
                ("handler.py", include_str!("../../templates/python/handler.py")),
                ("requirements.txt", include_str!("../../templates/python/requirements.txt")),
            ],
            Self::Node => [
                ("serverless.yml", include_str!("../../templates/node/serverless.yml")),
                ("handler.js", include_str!("../../templates/node/handler.js")),
                ("package.json", include_str!("../../templates/node/package.json")),
            ],
            Self::Model => [
                ("model.yaml", include_str!("../../templates/model/model.yaml")),
                ("model/Model.py", include_str!("../../templates/model/model/Model.py")),
                (
                    "model/requirements.txt",
                    include_str!("../../templates/model/model/requirements.txt"),
                ),
            ],
        }
    }

    /// What it is called, and the arguments with which curl calls it.
    fn trial(self, name: &str) -> (&'static str, String) {
        match self {
            Self::Python | Self::Node => {
                ("function", "http://127.0.0.1:8080/functions/hello".into())
            }
            Self::Model => {
                let data = r#"--json '{"data": {"ndarray": [[1, 2, 3]]}}'"#;
                let path = format!("seldon/default/{name}/api/v1.0/predictions");
                ("model", format!("{data} http://127.0.0.1:8080/{path}"))
            }
        }
    }
}

impl Init {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let Self { project, folder } = self;
        let templates = project.templates();
        let names = templates.map(|(name, _)| name);

        // Resolving gives `.` and `..` a name.
        let resolved = fs::create_dir_all(&folder)
            .and_then(|()| folder.canonicalize())
            .map_err(|error| cannot_create(&folder, &error))?;
        let service = service_name(&resolved.file_name().unwrap_or_default().to_string_lossy());
        refuse_existing(&folder, &names)?;

        for (name, template) in templates {
            let path = folder.join(name);
            let text = template.replace("{{service}}", &service);
            fs::create_dir_all(path.parent().unwrap_or(&folder))
                .and_then(|()| File::create_new(&path))
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .map_err(|error| cannot_create(&path, &error))?;
        }

        let (noun, call) = project.trial(&service);
        output::progress(format!(
            "Wrote {} in {}\n\n\
             Serve the {noun}:\n  candor run {}\n\
             Then call it from another terminal:\n  curl {call}",
            names.join(", "),
            folder.display(),
            shell_argument(&folder.to_string_lossy()),
        ));
        Ok(())
    }
}

fn refuse_existing(folder: &Path, names: &[&str]) -> Result<(), Failure> {
    // Unlike `exists`, this sees a dangling link. Any other error comes up again on writing.
    let is_taken = |name: &&str| folder.join(name).symlink_metadata().is_ok();
    let taken: Vec<_> = names.iter().copied().filter(is_taken).collect();
    if taken.is_empty() {
        return Ok(());
    }
    Err(Failure::unable(format!(
        "{} already has {}, so nothing was written. Choose another folder",
        folder.display(),
        taken.join(", "),
    )))
}

fn cannot_create(path: &Path, error: &io::Error) -> Failure {
    Failure::unable(format!(
        "cannot create {}: {error}. Choose a folder that you can write to",
        path.display()
    ))
}

/// A DNS label that starts with a letter and resembles the folder's name.
fn service_name(folder: &str) -> String {
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name.insert_str(0, "service-");
    }
    name.truncate(MAX_NAME_LENGTH);
    name.trim_end_matches('-').to_owned()
}

/// The path as one word that is safe to paste into a shell, and that no command takes for a flag.
fn shell_argument(path: &str) -> String {
    let path = if path.starts_with('-') { format!("./{path}") } else { path.to_owned() };
    if path.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c)) {
        path
    } else {
        format!("'{}'", path.replace('\'', r"'\''"))
    }
}
