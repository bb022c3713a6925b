use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::frame::Reply;
use crate::frame::tests::{read_batch, seeded};

const LIMITS: Limits = Limits {
    timeout: Duration::from_secs(2),
    advice: "",
    abandoned: Duration::from_millis(500),
    patience: Duration::from_millis(100),
    workers: 2,
    calls_per_worker: 4,
    queue: 8,
};

/// A worker as the operating system sees it.
#[derive(Default)]
struct Process {
    started: bool,
    unread: Option<Vec<(CallId, Call)>>,
    running: Vec<(CallId, Call)>,
}

struct World {
    scheduler: Scheduler,
    now: Instant,
    processes: BTreeMap<WorkerId, Process>,
    callers: Vec<oneshot::Receiver<Outcome>>,
    /// The body of each call that a worker has started: its caller's number.
    started: BTreeSet<Vec<u8>>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Call,
    Wait(u64),
    Read(usize),
    Finish(usize),
    Crash(usize),
}

impl World {
    fn new() -> Self {
        let mut world = Self {
            scheduler: Scheduler::new(LIMITS),
            now: Instant::now(),
            processes: BTreeMap::new(),
            callers: Vec::new(),
            started: BTreeSet::new(),
        };
        world.play(&[Step::Wait(0), Step::Read(0)]);
        world
    }

    fn play(&mut self, steps: &[Step]) {
        for step in steps {
            match *step {
                Step::Call => {
                    let (caller, answer) = oneshot::channel();
                    let call =
                        Call { body: self.callers.len().to_string().into(), ..Call::default() };
                    self.scheduler.submit(Ticket { call, caller });
                    self.callers.push(answer);
                }
                Step::Wait(milliseconds) => {
                    self.now += Duration::from_millis(milliseconds);
                    self.scheduler.tick(self.now);
                }
                Step::Read(nth) | Step::Finish(nth) | Step::Crash(nth) => {
                    let count = self.processes.len().max(1);
                    if let Some(&id) = self.processes.keys().nth(nth % count) {
                        self.run_process(id, *step);
                    }
                }
            }
            self.settle();
        }
    }

    fn run_process(&mut self, id: WorkerId, step: Step) {
        let process = self.processes.get_mut(&id).unwrap();
        let event = match step {
            Step::Read(_) if !process.started || process.unread.is_some() => {
                process.started = true;
                for (id, call) in process.unread.take().unwrap_or_default() {
                    assert!(self.started.insert(call.body.to_vec()), "{call:?} ran twice");
                    process.running.push((id, call));
                }
                assert!(process.running.len() <= LIMITS.calls_per_worker);
                Event::Said(vec![Message::Listening])
            }
            Step::Finish(_) if !process.running.is_empty() => {
                let (id, call) = process.running.remove(0);
                let reply = Reply { status: 200, head: Default::default(), body: call.body };
                Event::Said(vec![Message::Reply(id, reply)])
            }
            Step::Crash(_) => {
                if self.processes.remove(&id).unwrap().unread.is_some() {
                    self.scheduler.observe(id, Event::Recalled, self.now);
                }
                Event::Exited { how: "signal 9".into(), last_output: String::new() }
            }
            _ => return,
        };
        self.scheduler.observe(id, event, self.now);
    }

    fn settle(&mut self) {
        let actions = self.scheduler.decide(self.now);
        if actions.is_empty() {
            return;
        }
        for action in actions {
            match action {
                Action::Spawn(id) => drop(self.processes.insert(id, Process::default())),
                Action::Kill(id) => drop(self.processes.remove(&id)),
                Action::Send(id, batch) => {
                    let unread = &mut self.processes.get_mut(&id).unwrap().unread;
                    assert!(unread.replace(read_batch(&batch)).is_none(), "sent unasked");
                }
                Action::Recall(id) => {
                    if let Some(unread) = &mut self.processes.get_mut(&id).unwrap().unread {
                        unread.clear();
                        self.scheduler.observe(id, Event::Recalled, self.now);
                    }
                }
                Action::Started | Action::FailedToStart(_) | Action::Stuck(_) | Action::Warn(_) => {
                }
            }
        }
        self.settle();
    }

    fn outcome(&mut self, caller: usize) -> Option<Result<String, CallError>> {
        let outcome = self.callers[caller].try_recv().ok()?;
        Some(outcome.map(|reply| String::from_utf8_lossy(&reply.body).into_owned()))
    }
}

use Step::{Call as Ask, Crash, Finish, Read, Wait};

#[test]
fn a_call_that_a_blocked_worker_has_not_read_moves_to_a_spare() {
    let mut world = World::new();
    world.play(&[Ask, Read(0), Ask, Wait(20), Wait(80), Read(1), Read(1), Finish(1)]);
    assert_eq!(world.outcome(0), None);
    assert_eq!(world.outcome(1), Some(Ok("1".into())));
}

#[test]
fn a_retired_worker_finishes_its_other_calls_and_is_then_killed() {
    let mut world = World::new();
    world.play(&[Ask, Read(0), Wait(1500), Ask, Read(0), Wait(500)]);
    assert_eq!(world.outcome(0), Some(Err(CallError::TimedOut(LIMITS.timeout))));
    assert_eq!(world.processes.keys().collect::<Vec<_>>(), [&1, &2]);
    world.play(&[Finish(0), Finish(0)]);
    assert_eq!(world.outcome(1), Some(Ok("1".into())));
    assert_eq!(world.processes.keys().collect::<Vec<_>>(), [&2]);
}

#[test]
fn a_crash_fails_only_the_calls_that_had_started() {
    let mut world = World::new();
    world.play(&[Ask, Read(0), Ask, Crash(0), Read(0), Read(0), Finish(0)]);
    assert!(matches!(world.outcome(0), Some(Err(CallError::WorkerDied(Some(_))))));
    assert_eq!(world.outcome(1), Some(Ok("1".into())));
}

#[test]
fn a_worker_that_cannot_start_is_tried_again_after_a_pause() {
    let mut world = World::new();
    world.play(&[Ask, Read(0), Crash(0), Crash(0), Ask]);
    assert_eq!(world.outcome(1), Some(Err(CallError::NoWorker)));
    assert!(world.processes.is_empty());
    world.play(&[Wait(250), Ask, Read(0), Read(0), Finish(0)]);
    assert_eq!(world.outcome(2), Some(Ok("2".into())));
}

#[test]
fn a_full_queue_refuses_at_once() {
    let mut world = World::new();
    world.play(&[Ask; 1 + LIMITS.queue + 1]);
    assert_eq!(world.outcome(LIMITS.queue), None);
    assert_eq!(world.outcome(LIMITS.queue + 1), Some(Err(CallError::QueueFull(LIMITS.queue))));
}

#[test]
fn callers_that_hung_up_make_room_in_the_queue() {
    let mut world = World::new();
    world.play(&[Ask; 1 + LIMITS.queue + 1]);
    world.callers[1..3].iter_mut().for_each(oneshot::Receiver::close);
    world.play(&[Wait(10), Ask, Ask, Ask]);
    let outcomes = [2, 3, 4].map(|nth| world.outcome(LIMITS.queue + nth));
    assert_eq!(outcomes, [None, None, Some(Err(CallError::QueueFull(LIMITS.queue)))]);
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => Just(Ask),
        6 => (0..3usize).prop_map(Read),
        4 => (0..3usize).prop_map(Finish),
        3 => (0..150u64).prop_map(Wait),
        1 => (0..3000u64).prop_map(Wait),
        1 => (0..3usize).prop_map(Crash),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_call_is_answered_and_none_runs_twice(steps in vec(step(), 0..200)) {
        let mut world = World::new();
        world.play(&steps);
        for round in 0..200 {
            world.play(&[Read(round), Finish(round), Wait(10)]);
        }
        world.play(&[Wait(61_000), Read(0), Read(1), Wait(61_000)]);
        prop_assert!(world.scheduler.is_at_rest());
        prop_assert_eq!(world.processes.len(), 1);
        for caller in 0..world.callers.len() {
            let ran = world.started.contains(caller.to_string().as_bytes());
            match world.outcome(caller) {
                Some(Ok(body)) => prop_assert_eq!(body, caller.to_string()),
                Some(Err(CallError::QueueFull(_) | CallError::NoWorker)) => prop_assert!(!ran),
                Some(Err(CallError::WorkerDied(_))) => prop_assert!(ran),
                Some(Err(_)) => {}
                None => prop_assert!(false, "caller {} got no answer", caller),
            }
        }
    }
}

#[test]
fn a_call_that_nobody_waits_for_ends_its_worker_and_the_next_gets_longer() {
    use Step::{Call, Read, Wait};
    let mut world = World::new();
    world.play(&[Call, Read(0), Wait(600)]);
    assert!(world.processes.contains_key(&1), "its caller still waits");
    world.callers[0].close();
    world.play(&[Wait(1)]);
    assert!(world.processes.keys().eq([&2]));

    world.play(&[Read(0), Call, Read(0)]);
    world.callers[1].close();
    world.play(&[Wait(999)]);
    assert!(world.processes.keys().eq([&2]));
    world.play(&[Wait(1)]);
    assert!(world.processes.keys().eq([&3]));
}
