//! Decides which worker gets which call, and when workers start and stop. It does no I/O.
//!
//! Calls wait here until a worker asks for more, so those that a blocked worker has not read can
//! always go to another. A call that a worker may have read is never sent again.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{CallError, Limits, Outcome};
use crate::frame::{Batch, Call, CallId, Message};

/// A worker that takes this long over a batch is blocked, and is passed over.
const BLOCKED_AFTER: Duration = Duration::from_millis(20);
/// A batch is held back by its slowest call, so batches grow only while they take less than this.
const QUICK_BATCH: Duration = Duration::from_millis(5);
const MAX_BATCH_CALLS: usize = 64;
const MAX_BATCH_BYTES: usize = 1 << 20;
const SPARE_LIFETIME: Duration = Duration::from_secs(60);
const START_LIMIT: Duration = Duration::from_secs(600);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(15);

pub(super) type WorkerId = u64;

#[derive(Debug)]
pub(super) struct Ticket {
    pub(super) call: Call,
    pub(super) caller: oneshot::Sender<Outcome>,
}

impl Ticket {
    fn answer(self, outcome: Outcome) {
        // A caller that has hung up needs no answer.
        let _ = self.caller.send(outcome);
    }
}

/// What a worker did.
#[derive(Debug)]
pub(super) enum Event {
    Said(Vec<Message>),
    /// The last batch was taken back before the worker had read a byte of it.
    Recalled,
    Exited {
        how: String,
        last_output: String,
    },
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Spawn(WorkerId),
    Send(WorkerId, Batch),
    Recall(WorkerId),
    Kill(WorkerId),
    Started,
    FailedToStart(String),
    Stuck(bool),
    Warn(String),
}

#[derive(Debug)]
enum Phase {
    Starting,
    Listening,
    /// It has been sent these calls, and has not asked for more yet.
    Taking {
        batch: Vec<CallId>,
        recall_tried: bool,
    },
}

#[derive(Debug)]
struct Worker {
    phase: Phase,
    /// When the phase began.
    since: Instant,
    /// A call of its timed out. It gets no more, and is killed once the others have ended.
    retired: bool,
    ever_called: bool,
    batch_limit: usize,
    /// Each call with when it was sent.
    calls: BTreeMap<CallId, (Instant, Ticket)>,
}

impl Worker {
    fn blocked_for(&self, now: Instant) -> Duration {
        match self.phase {
            Phase::Taking { .. } => now - self.since,
            Phase::Starting | Phase::Listening => Duration::ZERO,
        }
    }

    fn serves(&self) -> bool {
        !self.retired && !matches!(self.phase, Phase::Starting)
    }

    /// Drops a call that has run for `limit` with nobody waiting, and says whether there was one.
    fn drop_abandoned(&mut self, limit: Duration, now: Instant) -> bool {
        let is_abandoned = |(_, (sent, ticket)): &(_, &(Instant, Ticket))| {
            now - *sent >= limit && ticket.caller.is_closed()
        };
        let Some((&call, _)) = self.calls.iter().find(is_abandoned) else { return false };
        // A worker that has stopped listening runs its calls in turn, and never gets to the rest.
        if matches!(self.phase, Phase::Taking { .. }) && self.calls.keys().next() == Some(&call) {
            for (_, ticket) in std::mem::take(&mut self.calls).into_values() {
                ticket.answer(Err(CallError::WorkerDied(None)));
            }
        }
        self.calls.remove(&call);
        true
    }

    fn listen(&mut self, now: Instant) {
        if let Phase::Taking { batch, .. } = &self.phase {
            if now - self.since > QUICK_BATCH {
                self.batch_limit = (self.batch_limit / 4).max(1);
            } else if batch.len() == self.batch_limit {
                self.batch_limit = (self.batch_limit + 1).min(MAX_BATCH_CALLS);
            }
        }
        (self.phase, self.since) = (Phase::Listening, now);
    }
}

#[derive(Debug)]
pub(super) struct Scheduler {
    limits: Limits,
    queue: VecDeque<Ticket>,
    /// Whether the queue has been rid of callers that hung up, since the last tick.
    is_swept: bool,
    /// Oldest first. The oldest that can take calls gets them all, so that globals stay together.
    workers: BTreeMap<WorkerId, Worker>,
    next_worker: WorkerId,
    next_call: CallId,
    /// After a worker failed to start: how long to wait, and until when.
    backoff: Option<(Duration, Instant)>,
    /// It doubles until a call is answered, so that a model's slow first call can ever finish.
    abandoned_limit: Duration,
    is_stuck: bool,
    actions: Vec<Action>,
}

impl Scheduler {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            queue: VecDeque::new(),
            is_swept: false,
            workers: BTreeMap::new(),
            next_worker: 0,
            next_call: 0,
            backoff: None,
            abandoned_limit: limits.abandoned,
            is_stuck: false,
            actions: Vec::new(),
        }
    }

    pub(super) fn submit(&mut self, ticket: Ticket) {
        // At most once a tick, so that a flood of refusals stays cheap.
        if self.queue.len() >= self.limits.queue && !self.is_swept {
            self.queue.retain(|waiting| !waiting.caller.is_closed());
            self.is_swept = true;
        }
        if self.queue.len() >= self.limits.queue {
            ticket.answer(Err(CallError::QueueFull(self.limits.queue)));
        } else {
            self.queue.push_back(ticket);
        }
    }

    pub(super) fn observe(&mut self, id: WorkerId, event: Event, now: Instant) {
        match event {
            Event::Said(messages) => messages.into_iter().for_each(|said| self.hear(id, said, now)),
            Event::Recalled => self.requeue(id),
            Event::Exited { how, last_output } => self.bury(id, &how, &last_output, now),
        }
    }

    /// Acts on the passing of time. Needs calling often, unless [`Self::is_at_rest`].
    pub(super) fn tick(&mut self, now: Instant) {
        self.is_swept = false;
        let mut overdue_starts = Vec::new();
        for (&id, worker) in &mut self.workers {
            let late =
                worker.calls.extract_if(.., |_, (sent, _)| now - *sent >= self.limits.timeout);
            for (_, (_, ticket)) in late {
                ticket.answer(Err(CallError::TimedOut(self.limits.timeout)));
                worker.retired = true;
                self.actions.push(Action::Warn(format!(
                    "a call ran past its timeout of {:?}; its worker is being replaced. {}",
                    self.limits.timeout, self.limits.advice
                )));
            }
            if worker.drop_abandoned(self.abandoned_limit, now) && !worker.retired {
                worker.retired = true;
                self.actions.push(Action::Warn(format!(
                    "a call has run for {:?} and its caller has given up; its worker is being \
                     replaced",
                    self.abandoned_limit
                )));
                self.abandoned_limit = self.abandoned_limit.saturating_mul(2);
            }
            let blocked = worker.blocked_for(now) >= BLOCKED_AFTER;
            match &mut worker.phase {
                Phase::Taking { recall_tried, .. } if blocked && !*recall_tried => {
                    *recall_tried = true;
                    self.actions.push(Action::Recall(id));
                }
                Phase::Starting if now - worker.since >= START_LIMIT => overdue_starts.push(id),
                _ => {}
            }
        }
        for id in overdue_starts {
            let why = format!(
                "importing it took more than {START_LIMIT:?}; look for code outside the handler \
                 that never returns"
            );
            self.fail_start(id, why, now);
        }
        let serving = self.workers.iter_mut().filter(|(_, worker)| worker.serves());
        for (_, spare) in serving.skip(1) {
            spare.retired = spare.calls.is_empty() && now - spare.since >= SPARE_LIFETIME;
        }
    }

    /// Hands out the waiting calls, and returns all that should be done now.
    pub(super) fn decide(&mut self, now: Instant) -> Vec<Action> {
        self.dispatch(now);
        let finished = |_: &_, worker: &mut Worker| worker.retired && worker.calls.is_empty();
        self.actions.extend(self.workers.extract_if(.., finished).map(|(id, _)| Action::Kill(id)));
        self.staff(now);
        self.report_stuck(now);
        std::mem::take(&mut self.actions)
    }

    /// Whether a batch is about to be sent that could hold more calls.
    pub(super) fn next_batch_has_room(&self) -> bool {
        self.workers.values().find(|worker| worker.serves()).is_some_and(|worker| {
            matches!(worker.phase, Phase::Listening)
                && (1..worker.batch_limit).contains(&self.queue.len())
        })
    }

    pub(super) fn has_calls(&self) -> bool {
        !self.queue.is_empty() || self.workers.values().any(|worker| !worker.calls.is_empty())
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.workers.len() == 1 && self.workers.values().all(Worker::serves) && !self.has_calls()
    }

    fn hear(&mut self, id: WorkerId, message: Message, now: Instant) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let (call, outcome) = match message {
            Message::Reply(call, reply) => (call, Ok(reply)),
            Message::Raised(call, error) => (call, Err(CallError::Raised(error))),
            Message::LoadFailed(why) => return self.fail_start(id, why, now),
            Message::Listening => {
                if matches!(worker.phase, Phase::Starting) {
                    self.actions.push(Action::Started);
                }
                return worker.listen(now);
            }
        };
        self.abandoned_limit = self.limits.abandoned;
        // A call that timed out has had its answer.
        if let Some((_, ticket)) = worker.calls.remove(&call) {
            ticket.answer(outcome);
        }
    }

    fn requeue(&mut self, id: WorkerId) {
        let Some(Worker { phase: Phase::Taking { batch, .. }, calls, .. }) =
            self.workers.get_mut(&id)
        else {
            return;
        };
        for (_, ticket) in batch.drain(..).rev().filter_map(|call| calls.remove(&call)) {
            self.queue.push_front(ticket);
        }
    }

    fn bury(&mut self, id: WorkerId, how: &str, last_output: &str, now: Instant) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        if !worker.ever_called && (!worker.serves() || now - worker.since < MAX_BACKOFF) {
            let why = format!("{last_output}the interpreter stopped before any call: {how}");
            return self.fail_start(id, why, now);
        }
        self.actions.push(Action::Warn(format!(
            "a worker stopped: {how}. Its {} call(s) in flight got 500, and it is being replaced",
            worker.calls.len()
        )));
        for (_, ticket) in std::mem::take(&mut worker.calls).into_values() {
            ticket.answer(Err(CallError::WorkerDied(Some(how.to_owned()))));
        }
        self.workers.remove(&id);
    }

    fn fail_start(&mut self, id: WorkerId, why: String, now: Instant) {
        let calls =
            self.workers.remove(&id).into_iter().flat_map(|worker| worker.calls.into_values());
        calls.for_each(|(_, ticket)| ticket.answer(Err(CallError::WorkerDied(None))));
        let wait = self.backoff.map_or(FIRST_BACKOFF, |(wait, _)| (wait * 2).min(MAX_BACKOFF));
        self.backoff = Some((wait, now + wait));
        self.actions.extend([Action::Kill(id), Action::FailedToStart(why)]);
    }

    fn dispatch(&mut self, now: Instant) {
        let responsive =
            |worker: &Worker| worker.serves() && worker.blocked_for(now) < BLOCKED_AFTER;
        let first = self.workers.iter_mut().find(|(_, worker)| responsive(worker));
        let Some((&id, worker @ Worker { phase: Phase::Listening, .. })) = first else { return };
        let room = self.limits.calls_per_worker.saturating_sub(worker.calls.len());
        let (mut batch, mut ids) = (Batch::empty(), Vec::new());
        while ids.len() < room.min(worker.batch_limit) && batch.bytes().len() < MAX_BATCH_BYTES {
            let Some(ticket) = self.queue.pop_front() else { break };
            if ticket.caller.is_closed() {
                continue;
            }
            self.next_call = self.next_call.wrapping_add(1);
            batch.push(self.next_call, &ticket.call);
            ids.push(self.next_call);
            worker.calls.insert(self.next_call, (now, ticket));
        }
        if !ids.is_empty() {
            worker.phase = Phase::Taking { batch: ids, recall_tried: false };
            (worker.since, worker.ever_called) = (now, true);
            self.backoff = None;
            self.actions.push(Action::Send(id, batch));
        }
    }

    /// A call whose caller waits is not cut off, as it may be only slow. Others should go elsewhere.
    fn report_stuck(&mut self, now: Instant) {
        let limit = self.limits.abandoned;
        let is_stuck = (self.workers.values())
            .any(|worker| !worker.calls.is_empty() && worker.blocked_for(now) >= limit);
        if std::mem::replace(&mut self.is_stuck, is_stuck) == is_stuck {
            return;
        }
        self.actions.push(Action::Stuck(is_stuck));
        if is_stuck {
            self.actions.push(Action::Warn(format!(
                "a call has run for {limit:?} and holds up all others; not ready until it ends"
            )));
        }
    }

    /// Keeps one worker, and adds a spare while calls wait and every worker is blocked.
    fn staff(&mut self, now: Instant) {
        let mut active = self.workers.values().filter(|worker| !worker.retired);
        let count = active.clone().count();
        let spare_helps = !self.queue.is_empty()
            && count < self.limits.workers
            && active.all(|worker| worker.blocked_for(now) >= self.limits.patience);
        if count > 0 && !spare_helps {
            return;
        }
        if self.backoff.is_some_and(|(_, until)| now < until) {
            if count == 0 {
                self.queue.drain(..).for_each(|ticket| ticket.answer(Err(CallError::NoWorker)));
            }
            return;
        }
        self.next_worker += 1;
        let worker = Worker {
            phase: Phase::Starting,
            since: now,
            retired: false,
            ever_called: false,
            batch_limit: 1,
            calls: BTreeMap::new(),
        };
        self.workers.insert(self.next_worker, worker);
        self.actions.push(Action::Spawn(self.next_worker));
    }
}

#[cfg(test)]
mod tests;
