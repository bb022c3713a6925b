//! The manual's commands, from the first on each page that needs a cluster.

#[path = "../reader/mod.rs"]
mod reader;

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use self::reader::Reader;
use self::reader::page::{repository, steps};
use crate::harness::{Namespace, binary, eventually, index, registry_host, setting};
use crate::operator::Running;

/// The lab has no route out, so its own registry stands in for the reader's and for Docker Hub.
fn follow(page: &str, more_stand_ins: &[(&str, String)]) {
    let (ns, registry) = (Namespace::new(), setting("REGISTRY"));
    let stand_ins = [
        ("--registry registry.example.com/team", format!("--registry {registry} --plain-http")),
        ("registry.example.com/team", registry),
    ];
    let stand_ins = stand_ins.iter().chain(more_stand_ins);
    let stand_ins = stand_ins.map(|(written, used)| ((*written).into(), used.clone())).collect();
    let mut reader = Reader::new(&binary(), &ns.kubeconfig(), stand_ins);

    let app = reader.folder.path().join("examples/app/app.yaml");
    let image = format!("{}/library/busybox", registry_host());
    let manifest = fs::read_to_string(&app).unwrap();
    fs::write(app, manifest.replace("docker.io/library/busybox:stable", &image)).unwrap();

    let (local, on_cluster) = steps(page);
    let inits = local.iter().filter(|step| step.command.starts_with("candor init"));
    inits.chain(&on_cluster).for_each(|step| reader.follow(step));
}

#[test]
fn the_readme_works() {
    // Its report is of a recorded scenario, and names that run's pod.
    let evidence =
        repository().join("crates/why/tests/evidence/ingress-to-missing-secret-key.json");
    follow("README.md", &[("-n scenario", format!("-n scenario --from '{}'", evidence.display()))]);
}

#[test]
fn getting_started_works() {
    index().publish_wheel("humanize", "4.9.0", "");
    follow("docs/getting-started.md", &[]);
}

#[test]
fn the_examples_work() {
    let address = TcpListener::bind((setting("HOST"), 0)).unwrap().local_addr().unwrap();
    let mut broker = Command::new("/usr/sbin/nats-server");
    broker.args(["-a", &setting("HOST"), "-p", &address.port().to_string()]).stderr(Stdio::null());
    let _broker = Running(broker.spawn().unwrap());
    eventually("the broker to listen", || TcpStream::connect(address).map_err(|it| it.to_string()));
    follow("examples/README.md", &[("broker.example.com:4222", address.to_string())]);
}
