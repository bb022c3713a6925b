//! Every kind of workload under load, through seeded changes, a drain and an outage of the API.

mod load;
mod workload;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use serde_json::{Value, json};

use self::load::Load;
use self::workload::{Change, Kind, Workload};
use crate::harness::{Namespace, Ran, run, setting};

const OUTAGE: Duration = Duration::from_secs(60);

/// Runs when the scope ends, even by a panic.
pub(crate) struct Finally<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn no_call_fails_but_those_that_a_killed_pod_held() {
    let seed = env::var("CANDOR_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (ns, mut rng, began) = (Namespace::exclusive(), Rng::with_seed(seed), Instant::now());
    let mut workloads = Kind::ALL.map(|kind| Workload::create(&ns, kind));
    workloads.iter().for_each(Workload::wait_until_ready);
    add_budgets(&ns);
    let loads = Kind::ALL.map(|kind| Load::new(kind.url(&ns), began));
    let announce = |what: &str| println!("{:>4.0?} {what}", began.elapsed());

    let mut failures = 0;
    thread::scope(|scope| {
        let _end = Finally(|| {
            loads.iter().for_each(Load::stop);
            failures = Kind::ALL.iter().zip(&loads).map(|(it, load)| load.report(it.name())).sum();
        });
        for load in &loads {
            scope.spawn(|| load.run());
        }

        let restarter = rng.choice(Kind::ALL).unwrap();
        for_each(&mut workloads, &loads, &mut rng, |workload, load, mut rng| {
            let mut changes = [Change::Edit, Change::Scale, Change::Mishap];
            rng.shuffle(&mut changes);
            let restart = rng.usize(..changes.len());
            for (place, change) in changes.into_iter().enumerate() {
                if (workload.kind, place) == (restarter, restart) {
                    announce("the operator restarts");
                    let operator = "-lapp.kubernetes.io/name=candor-operator";
                    ns.kubectl(["delete", "pods", operator, "-ncandor-system", "--wait=false"])
                        .ok();
                }
                workload.make(change, load);
            }
        });

        announce("every workload gets a broken edit");
        for_each(&mut workloads, &loads, &mut rng, |workload, _, _| workload.spoil());
        let node = format!("node{}", rng.u8(1..=2));
        announce(&format!("{node} is drained"));
        drain(&ns, &node);
        // Nothing can start a pod without the API server.
        loads.iter().for_each(|load| drop(load.answer()));

        announce("the API server is away");
        let outage = Finally(|| drop(lab("outage end")));
        lab("outage begin").ok();
        thread::sleep(OUTAGE);
        drop(outage);

        announce("the broken edits are undone");
        for_each(&mut workloads, &loads, &mut rng, |workload, load, _| {
            workload.undo();
            workload.wait_until_current(load);
        });
        announce("all is well");
    });
    assert_eq!(failures, 0, "calls failed with the seed {seed}");
}

/// Works on all of them at once.
fn for_each<'a>(
    workloads: &mut [Workload<'a>],
    loads: &[Load],
    rng: &mut Rng,
    work: impl Fn(&mut Workload<'a>, &Load, Rng) + Sync,
) {
    thread::scope(|scope| {
        for (workload, load) in workloads.iter_mut().zip(loads) {
            let (work, rng) = (&work, rng.fork());
            scope.spawn(move || work(workload, load, rng));
        }
    });
}

/// A drain evicts all of a node's pods at once, unless their owner says otherwise.
fn add_budgets(ns: &Namespace) {
    let budget = |name: &str, selector: &Value| {
        let spec = json!({"minAvailable": 1, "selector": selector});
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": format!("own-{name}")}, "spec": spec})
    };
    let mut budgets = vec![budget("app", &json!({"matchLabels": {"app": "app"}}))];
    for deployment in ns.get("deployments").unwrap()["items"].as_array().unwrap() {
        let name = deployment["metadata"]["name"].as_str().unwrap();
        if deployment["spec"]["replicas"] == 2 && ns.get(&format!("pdb/{name}")).is_none() {
            budgets.push(budget(name, &deployment["spec"]["selector"]));
        }
    }
    ns.put(&budgets);
}

fn drain(ns: &Namespace, node: &str) {
    let _uncordon = Finally(|| drop(ns.kubectl(["uncordon", node])));
    // The pods of other tests' namespaces are on their way out already.
    let options = "--ignore-daemonsets --delete-emptydir-data --force --timeout=2m --skip-wait-for-delete-timeout=10";
    ns.kubectl(["drain", node].into_iter().chain(options.split(' '))).ok();
}

fn lab(words: &str) -> Ran {
    run(Command::new(setting("LAB")).args(words.split(' ')))
}
