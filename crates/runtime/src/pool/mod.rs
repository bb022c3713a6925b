//! The workers of one function. This module wires the scheduler's decisions to real processes.

mod output;
mod scheduler;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::process::Command;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinSet, yield_now};
use tokio::time::MissedTickBehavior;

use self::scheduler::{Action, Event, Scheduler, Ticket, WorkerId};
use self::worker::Order;
use crate::frame::{Call, Reply};
use crate::log::Log;

/// How late a deadline may be noticed.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// How long a call may run, counted from when a worker is given it.
    pub(crate) timeout: Duration,
    /// What the log advises for a call that runs longer.
    pub(crate) advice: &'static str,
    /// How long it may run once its caller has gone, counted from the same moment. While its
    /// caller waits, it may hold up the other calls for as long before the pool counts as stuck.
    pub(crate) abandoned: Duration,
    /// How long every worker must have been blocked before a spare is started.
    pub(crate) patience: Duration,
    pub(crate) workers: usize,
    pub(crate) calls_per_worker: usize,
    /// How many calls may wait for a worker.
    pub(crate) queue: usize,
}

pub(crate) type Outcome = Result<Reply, CallError>;

/// Why a call got no reply from its handler. Callers read these, so they reveal nothing of it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum CallError {
    #[error("Internal Server Error")]
    Raised(String),
    /// With how it ended, where that is known.
    #[error("Internal Server Error")]
    WorkerDied(Option<String>),
    #[error("The function ran past its timeout of {0:?}")]
    TimedOut(Duration),
    #[error("The function is busy: {0} calls are waiting already")]
    QueueFull(usize),
    #[error("The function cannot start; its log says why")]
    NoWorker,
}

/// A handle to the workers. Once it is dropped, they finish their calls and are stopped.
pub(crate) struct Pool {
    inbox: mpsc::UnboundedSender<Ticket>,
    can_start: Arc<AtomicBool>,
    is_stuck: Arc<AtomicBool>,
    ended: watch::Receiver<()>,
}

impl Pool {
    /// Returns once the first worker has loaded the code, or with its explanation of why not.
    pub(crate) async fn start(
        command: impl Fn() -> Command + Send + 'static,
        limits: Limits,
        log: Log,
    ) -> Result<Self, String> {
        let (inbox, tickets) = mpsc::unbounded_channel();
        let (first_start, started) = oneshot::channel();
        let (alive, ended) = watch::channel(());
        let (reporter, events) = mpsc::unbounded_channel();
        let can_start = Arc::new(AtomicBool::new(true));
        let is_stuck = Arc::new(AtomicBool::new(false));
        let supervisor = Supervisor {
            command: Box::new(command),
            log,
            scheduler: Scheduler::new(limits),
            orders: HashMap::new(),
            tasks: JoinSet::new(),
            reporter,
            first_start: Some(first_start),
            can_start: Arc::clone(&can_start),
            is_stuck: Arc::clone(&is_stuck),
        };
        tokio::spawn(async move {
            supervisor.run(tickets, events).await;
            drop(alive);
        });
        let pool = Self { inbox, can_start, is_stuck, ended };
        match started.await.unwrap_or_else(|_| Err("Candor is shutting down".to_owned())) {
            Ok(()) => Ok(pool),
            Err(why) => {
                pool.stop().await;
                Err(why)
            }
        }
    }

    pub(crate) async fn call(&self, call: Call) -> Outcome {
        let (caller, outcome) = oneshot::channel();
        self.inbox.send(Ticket { call, caller }).map_err(|_| CallError::NoWorker)?;
        outcome.await.unwrap_or(Err(CallError::WorkerDied(None)))
    }

    /// False from when a worker fails to start until another succeeds.
    pub(crate) fn can_start(&self) -> bool {
        self.can_start.load(Ordering::Relaxed)
    }

    /// Whether a call that may hang keeps every other from being taken.
    pub(crate) fn is_stuck(&self) -> bool {
        self.is_stuck.load(Ordering::Relaxed)
    }

    /// Resolves once the handle has been dropped and the last worker is gone.
    pub(crate) fn ended(&self) -> impl Future<Output = ()> + use<> {
        let mut ended = self.ended.clone();
        async move { while ended.changed().await.is_ok() {} }
    }

    async fn stop(self) {
        let ended = self.ended();
        drop(self);
        ended.await;
    }
}

struct Supervisor {
    command: Box<dyn Fn() -> Command + Send>,
    log: Log,
    scheduler: Scheduler,
    orders: HashMap<WorkerId, mpsc::UnboundedSender<Order>>,
    tasks: JoinSet<()>,
    reporter: mpsc::UnboundedSender<(WorkerId, Event)>,
    first_start: Option<oneshot::Sender<Result<(), String>>>,
    can_start: Arc<AtomicBool>,
    is_stuck: Arc<AtomicBool>,
}

impl Supervisor {
    async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Ticket>,
        mut events: mpsc::UnboundedReceiver<(WorkerId, Event)>,
    ) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut open, mut tickets) = (true, Vec::new());
        while open || self.scheduler.has_calls() {
            self.gather(&mut inbox).await;
            for action in self.scheduler.decide(Instant::now()) {
                self.perform(action);
            }
            tokio::select! {
                biased;
                Some((id, event)) = events.recv() => {
                    if matches!(event, Event::Exited { .. }) {
                        self.orders.remove(&id);
                    }
                    self.scheduler.observe(id, event, Instant::now());
                }
                _ = ticks.tick(), if !self.scheduler.is_at_rest() => self.scheduler.tick(Instant::now()),
                count = inbox.recv_many(&mut tickets, 256), if open => {
                    open = count > 0;
                    tickets.drain(..).for_each(|ticket| self.scheduler.submit(ticket));
                }
            }
        }
        self.orders.clear();
        while self.tasks.join_next().await.is_some() {}
    }

    /// Lets connections that are ready add their calls first, and waits for none. Each batch costs
    /// switches between processes, so under load fewer and larger ones are much cheaper.
    async fn gather(&mut self, inbox: &mut mpsc::UnboundedReceiver<Ticket>) {
        while self.scheduler.next_batch_has_room() {
            // The first yield lets the runtime look at the sockets, and the second read them.
            yield_now().await;
            yield_now().await;
            if inbox.is_empty() {
                return;
            }
            while let Ok(ticket) = inbox.try_recv() {
                self.scheduler.submit(ticket);
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Spawn(id) => self.spawn(id),
            Action::Send(id, batch) => self.order(id, Order::Send(batch)),
            Action::Recall(id) => self.order(id, Order::Recall),
            Action::Kill(id) => drop(self.orders.remove(&id)),
            Action::Started => self.note_start(Ok(())),
            Action::FailedToStart(why) => self.note_start(Err(why)),
            Action::Stuck(is_stuck) => self.is_stuck.store(is_stuck, Ordering::Relaxed),
            Action::Warn(text) => self.log.warning(text),
        }
    }

    fn spawn(&mut self, id: WorkerId) {
        while self.tasks.try_join_next().is_some() {}
        let (orders, received) = mpsc::unbounded_channel();
        let reporter = self.reporter.clone();
        // The supervisor outlives its workers, so it is always there to hear them.
        let report = move |event| drop(reporter.send((id, event)));
        self.tasks.spawn(worker::run((self.command)(), self.log.clone(), received, report));
        self.orders.insert(id, orders);
    }

    fn order(&mut self, id: WorkerId, order: Order) {
        let refused = self.orders.get(&id).and_then(|orders| orders.send(order).err());
        // The worker has just ended, and the news is on its way.
        if let Some(mpsc::error::SendError(Order::Send(_))) = refused {
            self.scheduler.observe(id, Event::Recalled, Instant::now());
        }
    }

    fn note_start(&mut self, result: Result<(), String>) {
        self.can_start.store(result.is_ok(), Ordering::Relaxed);
        match (self.first_start.take(), result) {
            (Some(waiter), result) => drop(waiter.send(result)),
            (None, Err(why)) => self.log.warning(format!("a new worker cannot start:\n{why}")),
            (None, Ok(())) => {}
        }
    }
}
