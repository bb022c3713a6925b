//! One reconcile loop for every served kind.
//!
//! Watches fill a cache and wake the parents that a change concerns. For each, `reconcile` reads
//! what its planner asks for, has `apply` carry out the plan, and has `status` word the outcome.
//! The planners, in `kinds`, are pure.

mod apply;
mod cache;
mod context;
mod fields;
mod health;
mod json;
mod key;
mod kinds;
mod lease;
mod model_files;
mod pins;
mod plan;
mod queue;
mod reconcile;
mod redaction;
mod resolver;
mod revisions;
mod scale;
mod server;
mod stall;
mod status;
mod telemetry;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_api::{Kind, Settings};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use kube::Client;
use tokio::net::TcpListener;

use crate::context::Context;
use crate::key::{Key, Resource};
pub use crate::kinds::is_inherited;
use crate::lease::Election;
use crate::queue::Next;
use crate::server::Server;
use crate::telemetry::Telemetry;

pub struct Operator {
    pub client: Client,
    /// Candor's own image, for the pods that it plans.
    pub image: String,
    /// Its name in the election, unique among running operators.
    pub identity: String,
    /// For metrics and health checks.
    pub listener: TcpListener,
    /// The kinds that the cluster serves itself.
    pub without: Vec<Kind>,
}

impl Operator {
    /// Leads whenever it can, until `stop` resolves. Errors go to statuses and the log.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let telemetry = Arc::new(Telemetry::new());
        let mut election = Election::new(self.client.clone(), self.identity);
        let foreign: Vec<_> = self.without.into_iter().map(Resource::of).collect();
        let terms = async {
            loop {
                tracing::info!("waiting for the lease");
                election.win().await;
                tracing::info!("leading");
                telemetry.leading.set(1);
                // Each term starts afresh, since another leader may have written in between.
                let context = Context::new(
                    Server(self.client.clone()),
                    self.image.clone(),
                    Arc::clone(&telemetry),
                );
                tokio::select! {
                    () = election.hold() => tracing::warn!("the lease could not be renewed, so work stops"),
                    () = lead(&context, &foreign) => {}
                }
                telemetry.leading.set(0);
            }
        };
        tokio::select! {
            () = stop => {}
            () = terms => {}
            _ = Arc::clone(&telemetry).serve(self.listener) => {}
        }
        election.resign().await;
    }
}

/// Watches and works, for ever.
async fn lead(context: &Context, foreign: &[Resource]) {
    tokio::select! {
        _ = join_all(watch::watched(foreign).map(|resource| watch::follow(context, resource))) => {}
        () = watch::follow_settings(context) => {}
        () = context.relay_answers() => {}
        () = work(context, foreign) => {}
    }
}

async fn work(context: &Context, foreign: &[Resource]) {
    let kinds = watch::watched(foreign).count();
    let mut running = FuturesUnordered::new();
    loop {
        let settings = context.settings().filter(|_| context.cache().kinds_heard_from() == kinds);
        while let Some(settings) = settings.clone() {
            let Some(key) = context.queue().start_next(Instant::now()) else { break };
            if foreign.contains(&key.resource) {
                context.queue().finish(key, Next::OnNews, Instant::now());
            } else {
                running.push(look_at(context, settings, key));
            }
        }
        context.telemetry.waiting.set(context.queue().waiting() as i64);
        let timer = context.queue().next_timer().filter(|_| settings.is_some());
        tokio::select! {
            Some((key, next)) = running.next() => context.queue().finish(key, next, Instant::now()),
            () = context.news.notified() => {}
            () = tokio::time::sleep_until(timer.unwrap_or_else(Instant::now).into()), if timer.is_some() => {}
        }
    }
}

async fn look_at(context: &Context, settings: Arc<Settings>, key: Key) -> (Key, Next) {
    let began = Instant::now();
    let next = reconcile::reconcile(context, &settings, &key).await.unwrap_or_else(|error| {
        // These two mean that the object has changed or gone, which the watch is about to report.
        if !error.is_conflict() && !error.is_not_found() {
            tracing::error!(namespace = key.namespace, object = %key, "{error}");
        }
        Next::Retry
    });
    // A look that goes on at once has not told of its turn yet.
    if next != Next::After(Duration::ZERO) {
        context.pass_upgrade_turns(&key);
    }
    context.telemetry.count_reconcile(key.resource, next == Next::Retry, began.elapsed());
    (key, next)
}
