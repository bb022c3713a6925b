//! `candor trigger cronjob run`: one run of a schedule, now.

use std::time::Duration;

use candor_api::{ConcurrencyPolicy, Kind};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use crate::cluster::{self, Cluster, Look, PATIENCE, Phase, State, Target, failed, until};
use crate::failure::Failure;
use crate::output;

const POLL: Duration = Duration::from_millis(250);
/// How often to look for the function's own error, which follows the run's end by a probe or two.
const LOOKS_FOR_ERROR: u32 = 16;

#[derive(clap::Args)]
pub(super) struct Run {
    /// The trigger's name
    #[arg(value_parser = cluster::parse_name)]
    name: String,

    /// Start the run, and do not wait for its end
    #[arg(long)]
    no_wait: bool,
}

impl Run {
    pub(super) async fn run(self, cluster: &Cluster) -> Result<(), Failure> {
        let client = cluster.connect_without_retries().await?;
        let trigger = Target::new(Kind::CronJobTrigger, &self.name);
        let cron_job = cron_job_of(&client, &trigger).await?;
        let jobs = Api::<Job>::default_namespaced(client.clone());
        make_way(&jobs, &cron_job, &trigger).await?;
        let created = jobs.create(&PostParams::default(), &job_of(&cron_job)).await;
        let created =
            created.map_err(|error| failed(format!("start a run of {trigger}"), &error))?;
        let name = created.name_any();
        output::progress(format!("job/{name} started"));
        if self.no_wait {
            return Ok(());
        }
        // The Job's own deadline bounds this.
        let has_succeeded = loop {
            let job = jobs.get(&name).await;
            let job = job.map_err(|error| failed(format!("follow job/{name}"), &error))?;
            match outcome(&job) {
                Some(has_succeeded) => break has_succeeded,
                None => sleep(POLL).await,
            }
        };
        if has_succeeded {
            return output::result(format!("job/{name} succeeded"));
        }
        let evidence = evidence(&client, &trigger, &name).await?;
        Err(Failure::workload(format!(
            "job/{name} of {trigger} failed{evidence}\n  hint: read `candor logs {trigger} -n {}`, and its function's logs",
            client.default_namespace()
        )))
    }
}

/// The CronJob as the trigger's latest edit has left it.
async fn cron_job_of(client: &Client, trigger: &Target) -> Result<CronJob, Failure> {
    let name = until(PATIENCE, async || {
        let object = trigger.get(client).await?;
        let (state, mut children) = (State::of(&object), cluster::children(&object));
        match (state.phase, children.find(|(kind, _)| *kind == "CronJob")) {
            (Phase::Ready, Some((_, name))) => Ok(Look::Done(name.to_owned())),
            (Phase::Pending, _) => Ok(Look::Awaiting(format!("the operator to see {trigger}"))),
            _ => Err(Failure::workload(format!("{trigger} cannot run: {}", state.explanation()))),
        }
    });
    let name = name.await?;
    let found = Api::default_namespaced(client.clone()).get(&name).await;
    found.map_err(|error| failed(format!("read cronjob/{name}"), &error))
}

/// Kubernetes applies the concurrency policy only to the Jobs that it starts itself.
async fn make_way(jobs: &Api<Job>, cron_job: &CronJob, trigger: &Target) -> Result<(), Failure> {
    let policy = ConcurrencyPolicy::deserialize(&json!(cron_job.spec)["concurrencyPolicy"]).ok();
    if matches!(policy, None | Some(ConcurrencyPolicy::Allow)) {
        return Ok(());
    }
    let all = jobs.list(&ListParams::default()).await;
    let all = all.map_err(|error| failed(format!("list the runs of {trigger}"), &error))?;
    let is_its = |job: &Job| {
        job.owner_references().iter().any(|it| Some(&it.uid) == cron_job.uid().as_ref())
    };
    for name in all.iter().filter(|job| is_its(job) && outcome(job).is_none()).map(Job::name_any) {
        if policy == Some(ConcurrencyPolicy::Forbid) {
            return Err(Failure::workload(format!(
                "job/{name} of {trigger} has not ended, and concurrencyPolicy is Forbid\n  hint: wait for it, or delete that Job"
            )));
        }
        let deleted = jobs.delete(&name, &DeleteParams::background()).await;
        deleted.map_err(|error| failed(format!("replace job/{name}"), &error))?;
        output::progress(format!("job/{name} deleted, as concurrencyPolicy is Replace"));
    }
    Ok(())
}

/// The CronJob owns it, and so counts it in its history and deletes it in time.
fn job_of(cron_job: &CronJob) -> Job {
    let template = cron_job.spec.clone().map(|spec| spec.job_template).unwrap_or_default();
    let mut job = Job {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", cron_job.name_any())),
            owner_references: cron_job.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..template.metadata.unwrap_or_default()
        },
        spec: template.spec,
        status: None,
    };
    job.annotations_mut().insert("cronjob.kubernetes.io/instantiate".into(), "manual".into());
    job
}

/// Whether it has succeeded, once it has ended.
fn outcome(job: &Job) -> Option<bool> {
    let conditions = job.status.as_ref()?.conditions.iter().flatten();
    conditions.filter(|it| it.status == "True").find_map(|it| match it.type_.as_str() {
        "Complete" => Some(true),
        "Failed" => Some(false),
        _ => None,
    })
}

/// What the trigger's status says of a failed Job, as indented lines.
async fn evidence(client: &Client, trigger: &Target, job: &str) -> Result<String, Failure> {
    let mut lines = Vec::new();
    for _ in 0..LOOKS_FOR_ERROR {
        let failure = &trigger.get(client).await?.data["status"]["failure"];
        if failure["source"] == job {
            lines = Vec::<String>::deserialize(&failure["evidence"]).unwrap_or_default();
        }
        if lines.len() > 1 {
            break;
        }
        sleep(POLL).await;
    }
    Ok(lines.iter().flat_map(|line| ["\n  ", line]).collect())
}
