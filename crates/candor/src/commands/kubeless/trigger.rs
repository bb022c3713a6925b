//! `candor trigger`, with its kinds `http` and `cronjob`.

use std::path::PathBuf;

use candor_api::Kind;
use serde_json::Value;

use super::cron_run::Run;
use super::nats::{Nats, Topic};
use super::{Column, Listing, Removal, Write, read_text, remove_from_spec, set};
use crate::cluster::Cluster;
use crate::failure::Failure;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor trigger http create hello --function-name hello --hostname hello.example.com
  candor trigger cronjob create nightly --function hello --schedule '30 2 * * *'
  candor trigger nats create orders --trigger-topic orders.created --function-selector function=ship")]
pub(crate) struct Trigger {
    #[command(subcommand)]
    source: Source,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Subcommand)]
enum Source {
    /// Routes from a gateway to functions
    #[command(subcommand, after_help = Route::EXAMPLES)]
    Http(Verb<Route>),
    /// Schedules on which functions are called
    #[command(subcommand, after_help = Schedule::EXAMPLES)]
    Cronjob(Cronjob),
    /// NATS subjects whose messages call functions
    #[command(subcommand, after_help = Topic::EXAMPLES)]
    Nats(Nats),
}

#[derive(clap::Subcommand)]
enum Cronjob {
    #[command(flatten)]
    Common(Verb<Schedule>),
    /// Start a run now, even of a suspended trigger, and wait for its end
    #[command(after_help = Schedule::EXAMPLES)]
    Run(Run),
}

#[derive(clap::Subcommand)]
pub(super) enum Verb<F: Flags> {
    /// Create a trigger, and wait until it is ready
    #[command(after_help = F::EXAMPLES)]
    Create {
        #[command(flatten)]
        write: Write,
        #[command(flatten)]
        flags: F,
    },
    /// Change what the flags name, and nothing else
    #[command(after_help = F::EXAMPLES)]
    Update {
        #[command(flatten)]
        write: Write,
        #[command(flatten)]
        flags: F,
    },
    /// Delete a trigger
    #[command(after_help = F::EXAMPLES)]
    Delete(Removal),
    /// List triggers
    #[command(visible_alias = "ls", after_help = F::EXAMPLES)]
    List(Listing),
}

/// The flags of one kind of trigger.
pub(super) trait Flags: clap::Args {
    const KIND: Kind;
    const EXAMPLES: &str;
    const COLUMNS: &[Column];
    /// What a new trigger's spec has unless a flag says otherwise.
    const DEFAULTS: &[(&str, &str)] = &[];

    /// The fields of the spec that the flags name. Null removes one.
    fn fields(&self) -> Result<Vec<(&'static str, Option<Value>)>, Failure>;
}

impl Trigger {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        match self.source {
            Source::Http(verb) => verb.run(&self.cluster).await,
            Source::Cronjob(Cronjob::Common(verb)) => verb.run(&self.cluster).await,
            Source::Cronjob(Cronjob::Run(run)) => run.run(&self.cluster).await,
            Source::Nats(verb) => verb.run(&self.cluster).await,
        }
    }
}

impl<F: Flags> Verb<F> {
    pub(super) async fn run(self, cluster: &Cluster) -> Result<(), Failure> {
        match self {
            Self::Create { write, flags } => {
                let mut trigger = write.blank(F::KIND, cluster);
                F::DEFAULTS
                    .iter()
                    .for_each(|(key, value)| set(&mut trigger, &["spec", key], Some(value)));
                edit(&mut trigger, &flags.fields()?);
                write.create(cluster, vec![trigger]).await
            }
            Self::Update { write, flags } => {
                let fields = flags.fields()?;
                let edit = |trigger: &mut _| {
                    edit(trigger, &fields);
                    Ok(())
                };
                write.update(cluster, F::KIND, edit).await
            }
            Self::Delete(removal) => removal.run(cluster, F::KIND).await,
            Self::List(listing) => listing.run(cluster, F::KIND, F::COLUMNS).await,
        }
    }
}

fn edit(trigger: &mut Value, fields: &[(&str, Option<Value>)]) {
    for (key, value) in fields {
        match value {
            Some(Value::Null) => drop(remove_from_spec(trigger, key)),
            value => set(trigger, &["spec", key], value.as_ref()),
        }
    }
}

/// An empty flag removes its field.
pub(super) fn text(flag: &Option<String>) -> Option<Value> {
    flag.as_deref().map(|text| if text.is_empty() { Value::Null } else { text.into() })
}

#[derive(clap::Args)]
struct Route {
    /// The function to route to
    #[arg(long, value_name = "NAME")]
    function_name: Option<String>,

    /// The prefix of the paths to route
    #[arg(long)]
    path: Option<String>,

    /// The host to route; without one, every host matches
    #[arg(long, value_name = "HOST")]
    hostname: Option<String>,

    /// nginx, traefik or kong; nginx for a new trigger
    #[arg(long)]
    gateway: Option<String>,

    /// Get a certificate by ACME
    #[arg(long = "enableTLSAcme", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    acme: Option<bool>,

    /// The Secret with the certificate and its key
    #[arg(long, value_name = "NAME")]
    tls_secret: Option<String>,

    /// The Secret with the passwords, as htpasswd lines under the key `auth`
    #[arg(long, value_name = "NAME")]
    basic_auth_secret: Option<String>,

    /// Let pages of any origin call it
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    cors_enable: Option<bool>,
}

impl Flags for Route {
    const KIND: Kind = Kind::HttpTrigger;
    const EXAMPLES: &str = "\
Examples:
  candor trigger http create hello --function-name hello --hostname hello.example.com
  candor trigger http update hello --basic-auth-secret staff --cors-enable=false
  candor trigger http list -o wide
  candor trigger http delete hello";
    const COLUMNS: &[Column] =
        &[("FUNCTION", "/spec/function-name"), ("HOST", "/spec/host-name"), ("PATH", "/spec/path")];
    const DEFAULTS: &[(&str, &str)] = &[("gateway", "nginx")];

    fn fields(&self) -> Result<Vec<(&'static str, Option<Value>)>, Failure> {
        Ok(vec![
            ("function-name", text(&self.function_name)),
            ("path", text(&self.path)),
            ("host-name", text(&self.hostname)),
            ("gateway", text(&self.gateway)),
            ("tls", self.acme.map(Value::from)),
            ("tls-secret", text(&self.tls_secret)),
            ("basic-auth-secret", text(&self.basic_auth_secret)),
            ("cors-enable", self.cors_enable.map(Value::from)),
        ])
    }
}

#[derive(clap::Args)]
struct Schedule {
    /// The function to call
    #[arg(long, value_name = "NAME")]
    function: Option<String>,

    /// When to call it, as five cron fields
    #[arg(long)]
    schedule: Option<String>,

    /// What to POST; without it the call is a GET
    #[arg(short, long, value_name = "JSON")]
    payload: Option<String>,

    /// A JSON file with the payload
    #[arg(short = 'f', long, value_name = "FILE", conflicts_with = "payload")]
    payload_from_file: Option<PathBuf>,

    /// Start no runs, until --suspend=false
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    suspend: Option<bool>,

    /// The time zone of the schedule, such as Europe/Berlin
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,

    /// Allow, Forbid or Replace a run while the last has not ended [default: Allow]
    #[arg(long, value_name = "POLICY")]
    concurrency_policy: Option<String>,
}

impl Flags for Schedule {
    const KIND: Kind = Kind::CronJobTrigger;
    const EXAMPLES: &str = "\
Examples:
  candor trigger cronjob create nightly --function hello --schedule '30 2 * * *'
  candor trigger cronjob update nightly -p '{\"full\": true}'
  candor trigger cronjob update nightly --time-zone Europe/Berlin --suspend
  candor trigger cronjob run nightly
  candor trigger cronjob list -A
  candor trigger cronjob delete nightly";
    const COLUMNS: &[Column] = &[
        ("FUNCTION", "/spec/function-name"),
        ("SCHEDULE", "/spec/schedule"),
        ("TIME ZONE", "/spec/timeZone"),
        ("SUSPENDED", "/spec/suspend"),
    ];

    fn fields(&self) -> Result<Vec<(&'static str, Option<Value>)>, Failure> {
        let file = self.payload_from_file.as_deref().map(read_text).transpose()?;
        let payload = match self.payload.as_deref() {
            Some("") => Some(Ok(Value::Null)),
            flag => flag.or(file.as_deref()).map(serde_json::from_str),
        };
        let payload = payload.transpose().map_err(|error| {
            Failure::workload(format!(
                "the payload is not JSON: {error}\n  hint: write it as in -p '{{\"full\": true}}'"
            ))
        })?;
        Ok(vec![
            ("function-name", text(&self.function)),
            ("schedule", text(&self.schedule)),
            ("payload", payload),
            ("suspend", self.suspend.map(Value::from)),
            ("timeZone", text(&self.time_zone)),
            ("concurrencyPolicy", text(&self.concurrency_policy)),
        ])
    }
}
