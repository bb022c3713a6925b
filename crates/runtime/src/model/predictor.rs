//! A predictor as its splitter sees it: a Service that may have nobody behind it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use candor_api::model::Share;
use futures::future::select_ok;
use tokio::time::{sleep, timeout};

use super::client::{Client, connect};
use super::exchange::{Answer, Endpoint, Exchange, Fault};
use super::link::{Link, Sizes};
use crate::log::Log;

const PROBE_LIMIT: Duration = Duration::from_secs(1);
const WHILE_READY: Duration = Duration::from_millis(500);
const WHILE_IN_DOUBT: Duration = Duration::from_millis(200);
/// One probe may meet a pod that is stopping, while the others serve.
const FAILURES: u32 = 3;

enum Check {
    Executor(Client),
    /// A unit has no `/ready`, and may listen on just one of these two ports.
    Unit([String; 2]),
}

pub(super) struct Predictor {
    name: String,
    link: Link,
    check: Check,
    is_ready: AtomicBool,
}

impl Predictor {
    pub(super) fn new(share: &Share, sizes: Sizes) -> Result<Self, String> {
        let Share { predictor, address, no_engine, .. } = share;
        let [rest, grpc] =
            [address.http_port, address.grpc_port].map(|port| format!("{}:{port}", address.host));
        Ok(Self {
            name: predictor.clone(),
            link: Link::to(address, false, sizes)?,
            check: match no_engine {
                true => Check::Unit([rest, grpc]),
                false => Check::Executor(Client::new(rest, sizes.rest)?),
            },
            is_ready: false.into(),
        })
    }

    /// Probes it for as long as this is polled. No probe wakes a sleeper or keeps it awake.
    pub(super) async fn follow(&self, log: &Log) {
        let mut failures = 0_u32;
        loop {
            match self.probe().await {
                Ok(()) => {
                    self.is_ready.store(true, Ordering::Relaxed);
                    if std::mem::take(&mut failures) >= FAILURES {
                        log.progress(format!("predictor {} is ready", self.name));
                    }
                }
                Err(fault) => {
                    failures = failures.saturating_add(1);
                    if failures == FAILURES {
                        self.is_ready.store(false, Ordering::Relaxed);
                        log.warning(format!(
                            "predictor {} is passed over until it is ready: {fault}",
                            self.name
                        ));
                    }
                }
            }
            sleep(if failures == 0 { WHILE_READY } else { WHILE_IN_DOUBT }).await;
        }
    }
}

impl Endpoint for Predictor {
    fn answer(&self, exchange: Exchange) -> impl Future<Output = Result<Answer, Fault>> + Send {
        self.link.answer(exchange)
    }

    async fn probe(&self) -> Result<(), Fault> {
        let probed = async {
            match &self.check {
                Check::Executor(executor) => executor.ask_if_ready().await,
                Check::Unit(ports) => {
                    select_ok(ports.iter().map(|port| Box::pin(connect(port)))).await.map(drop)
                }
            }
        };
        let late = |_| Err(Fault::unsent(format!("its Service gave no answer in {PROBE_LIMIT:?}")));
        timeout(PROBE_LIMIT, probed).await.unwrap_or_else(late)
    }

    fn was_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }
}
