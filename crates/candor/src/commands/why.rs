//! `candor why`: names the root cause of whatever is stuck.

use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use candor_api::Code;
use candor_why::{Error, Evidence, Question, Report, State};
use jiff::Timestamp;
use serde_json::json;

use crate::cluster::Cluster;
use crate::failure::Failure;
use crate::format::Format;
use crate::output;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor why deployment/orders
  candor why -A
  candor why ingress/shop --save evidence.json
  candor why ingress/shop --from evidence.json

Exits with 0 if all is well, 1 if something is stuck, 2 if Candor cannot look, and 3 if something
is not ready for no known cause.")]
pub(crate) struct Why {
    /// The object to explain; a bare NAME is a function [default: everything in the namespace]
    #[arg(value_name = "[KIND/]NAME")]
    target: Option<String>,

    /// The object's name, if the first argument is only its kind
    #[arg(hide = true)]
    name: Option<String>,

    /// Explain everything in the cluster
    #[arg(short = 'A', long, conflicts_with = "target")]
    all_namespaces: bool,

    /// Print the state and the findings for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    /// Report each change until all is well
    #[arg(short, long, conflicts_with = "from")]
    watch: bool,

    /// Read no cluster, but what --save, `kubectl get -o yaml` or `kubectl cluster-info dump` wrote
    #[arg(long, value_name = "PATH")]
    from: Option<PathBuf>,

    /// Write what was read, logs included, with anything that looks like a credential hidden
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    #[command(flatten)]
    cluster: Cluster,
}

impl Why {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let state = match &self.from {
            Some(path) => self.offline(path)?,
            None => self.online().await?,
        };
        match state {
            State::Healthy | State::Asleep => Ok(()),
            State::Stuck => Err(Failure::REPORTED),
            State::Progressing | State::Unknown => Err(Failure::UNDECIDED),
        }
    }

    fn offline(&self, path: &Path) -> Result<State, Failure> {
        let evidence = load(path)?;
        let question = self.question(self.cluster.namespace.as_deref().unwrap_or_default())?;
        let report = question.answer(&evidence).map_err(|error| self.unanswered(error))?;
        self.show(&report, &evidence)?;
        Ok(report.state)
    }

    async fn online(&self) -> Result<State, Failure> {
        let client = self.cluster.connect().await?;
        let question = self.question(client.default_namespace())?;
        let mut shown = None;
        loop {
            match question.investigate(&client).await {
                Ok((report, evidence)) => {
                    // Counts and ages in the evidence change all the time, and are no news.
                    // A pull's progress is.
                    let causes = report.findings.iter().map(|it| {
                        let progress = it.key_evidence().filter(|_| it.code == Code::ImagePullSlow);
                        (it.code, it.summary.clone(), progress.map(str::to_owned))
                    });
                    let news = Some((report.state, causes.collect::<Vec<_>>()));
                    if news != shown {
                        self.show(&report, &evidence)?;
                        shown = news;
                    }
                    if !self.watch || report.state <= State::Healthy {
                        return Ok(report.state);
                    }
                }
                Err(Error::NotFound(subject)) if shown.is_some() => {
                    output::progress(format!("{subject} is gone"));
                    return Ok(State::Healthy);
                }
                Err(error @ Error::Unreachable { .. }) if shown.is_some() => output::warning(error),
                Err(error) => return Err(self.unanswered(error)),
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    /// An empty namespace means whichever the evidence has.
    fn question(&self, namespace: &str) -> Result<Question, Failure> {
        let namespace = namespace.to_owned();
        let Some(target) = &self.target else {
            let is_wide = self.all_namespaces || namespace.is_empty();
            return Ok(if is_wide { Question::Cluster } else { Question::Namespace(namespace) });
        };
        match (target.split_once('/'), self.name.as_deref()) {
            (Some((kind, name)), None) if !kind.is_empty() && !name.is_empty() => {
                Ok(Question::Object { kind: kind.to_owned(), name: name.to_owned(), namespace })
            }
            (None, Some(name)) => {
                Ok(Question::Object { kind: target.clone(), name: name.to_owned(), namespace })
            }
            (None, None) if !target.is_empty() => {
                let kind = "functions.kubeless.io".to_owned();
                Ok(Question::Object { kind, name: target.clone(), namespace })
            }
            _ => Err(Failure::unable(format!(
                "{target:?} does not name one object\n  hint: write KIND/NAME, such as deployment/orders"
            ))),
        }
    }

    /// Someone who wrote a bare word may not have meant a function.
    fn unanswered(&self, error: Error) -> Failure {
        let bare = self.target.as_ref().filter(|it| !it.contains('/') && self.name.is_none());
        match (bare, error) {
            (Some(name), Error::NotFound(_) | Error::NoSuchKind(_)) => Failure::unable(format!(
                "there is no function/{name}\n  hint: check the namespace; for another kind write KIND/NAME, such as deployment/{name}"
            )),
            (_, error) => Failure::unable(error),
        }
    }

    fn show(&self, report: &Report, evidence: &Evidence) -> Result<(), Failure> {
        match (self.output, self.watch) {
            (None, false) => output::result(report),
            (None, true) => output::result(format!("{report}\n")),
            (Some(Format::Json), false) => output::data(ascii(&format!("{:#}\n", json!(report)))),
            (Some(Format::Json), true) => output::data(ascii(&format!("{}\n", json!(report)))),
            (Some(Format::Yaml), _) => {
                output::result(format!("---\n{}", Format::Yaml.text(&json!(report))?.trim_end()))
            }
        }?;
        let Some(path) = &self.save else { return Ok(()) };
        // Logs are for their owner's eyes until the owner shares them.
        let file =
            std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(ascii(&evidence.snapshot()).as_bytes()))
            .map_err(|error| Failure::unable(format!("cannot write {}: {error}", path.display())))
    }
}

/// The same JSON in ASCII. JSON itself lets through some characters that steer a terminal.
fn ascii(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => safe.push(byte.into()),
            _ => safe += &format!("\\u{unit:04x}"),
        }
    }
    safe
}

/// All of it is parsed into memory.
const MAX_EVIDENCE: u64 = 1 << 30;

fn read_up_to(path: &Path, room: u64) -> std::io::Result<Vec<u8>> {
    let (file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    if file.metadata()?.len() > room || file.take(room + 1).read_to_end(&mut bytes)? as u64 > room {
        let (limit, hint) = (MAX_EVIDENCE >> 30, "give only the namespaces in question");
        let reason = format!("the evidence is over the limit of {limit} GiB\n  hint: {hint}");
        return Err(std::io::Error::other(reason));
    }
    Ok(bytes)
}

/// Reads a file, a folder of files, or standard input for `-`.
fn load(path: &Path) -> Result<Evidence, Failure> {
    let unreadable = |path: &Path, error: std::io::Error| {
        Failure::unable(format!("cannot read {}: {error}", path.display()))
    };
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let mut files = Vec::new();
    let (mut saved, mut room) = (None, MAX_EVIDENCE);
    for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
        let entry = entry.map_err(|error| unreadable(path, error.into()))?;
        let file = entry.path();
        let is_data =
            file.extension().is_some_and(|it| it == "json" || it == "yaml" || it == "yml");
        if file.is_dir() || (entry.depth() > 0 && !is_data && entry.file_name() != "logs.txt") {
            continue;
        }
        let bytes = read_up_to(file, room).map_err(|error| unreadable(file, error))?;
        room -= bytes.len() as u64;
        files.push((file.display().to_string(), String::from_utf8_lossy(&bytes).into_owned()));
        saved = saved
            .max(file.metadata().ok().filter(|it| it.is_file()).and_then(|it| it.modified().ok()));
    }
    let saved = saved.and_then(|time| Timestamp::try_from(time).ok());
    Evidence::from_files(&files, saved.unwrap_or_else(Timestamp::now)).map_err(Failure::unable)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn evidence_past_the_limit_is_refused_even_if_it_never_ends() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(10).unwrap();
        assert_eq!(super::read_up_to(file.path(), 10).unwrap().len(), 10);
        for path in [file.path(), "/dev/zero".as_ref()] {
            let error = super::read_up_to(path, 9).unwrap_err().to_string();
            assert!(error.contains("over the limit"), "{error}");
        }
    }

    #[test]
    fn json_keeps_its_meaning_and_cannot_steer_a_terminal() {
        let value = json!(["\u{1b}[2J \u{9b}2J \u{7f} \u{202e} \\é 🚀"]);
        let text = super::ascii(&value.to_string());
        assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{text}");
        assert_eq!(text.parse::<Value>().unwrap(), value);
    }
}
