//! Short waits for the operator, and edits that survive a concurrent write.

use std::time::Duration;

use candor_api::SYSTEM_NAMESPACE;
use kube::Client;
use kube::api::{DynamicObject, PostParams};
use tokio::time::{Instant, sleep};

use super::{Target, failed};
use crate::failure::Failure;

/// How long the operator may take over something that it does at once.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(crate) enum Look<T> {
    Done(T),
    /// What is still awaited, in words that follow "waiting for".
    Awaiting(String),
}

/// Looks again and again, and gives the last look when time is up.
async fn poll<T>(
    limit: Duration,
    mut look: impl AsyncFnMut() -> Result<Look<T>, Failure>,
) -> Result<Look<T>, Failure> {
    let (deadline, mut pause) = (Instant::now() + limit, FIRST_PAUSE);
    loop {
        match look().await? {
            Look::Awaiting(_) if Instant::now() < deadline => sleep(pause).await,
            last => return Ok(last),
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Like [`poll`], for what the operator must do.
pub(crate) async fn until<T>(
    limit: Duration,
    look: impl AsyncFnMut() -> Result<Look<T>, Failure>,
) -> Result<T, Failure> {
    match poll(limit, look).await? {
        Look::Done(value) => Ok(value),
        Look::Awaiting(what) => Err(Failure::unable(format!(
            "timed out after {} waiting for {what}\n  hint: check the operator with `candor why deployment/candor-operator -n {SYSTEM_NAMESPACE}`",
            humantime::format_duration(limit)
        ))),
    }
}

impl Target {
    /// Reads, changes and writes the object as the field manager `manager`, starting over if
    /// someone else writes first. `absent` is what to change if it does not exist.
    pub(crate) async fn edit(
        &self,
        client: &Client,
        manager: &str,
        absent: Option<DynamicObject>,
        mut change: impl FnMut(&mut DynamicObject) -> Result<(), Failure>,
    ) -> Result<DynamicObject, Failure> {
        let (api, action) =
            (self.api(client), format!("change {self} in {}", client.default_namespace()));
        let params = PostParams { field_manager: Some(manager.into()), dry_run: false };
        let attempt = async || {
            let mut object = match &absent {
                None => self.get(client).await?,
                Some(new) => {
                    let found = api.get_opt(&self.name).await;
                    found.map_err(|error| failed(&action, &error))?.unwrap_or_else(|| new.clone())
                }
            };
            change(&mut object)?;
            let written = match object.metadata.resource_version {
                Some(_) => api.replace(&self.name, &params, &object).await,
                None => api.create(&params, &object).await,
            };
            match written {
                Err(kube::Error::Api(status)) if status.code == 409 => {
                    Ok(Look::Awaiting(status.message))
                }
                written => written.map(Look::Done).map_err(|error| failed(&action, &error)),
            }
        };
        match poll(PATIENCE, attempt).await? {
            Look::Done(object) => Ok(object),
            Look::Awaiting(conflict) => Err(Failure::unable(format!(
                "cannot {action}, as something keeps writing to it: {conflict}"
            ))),
        }
    }
}
