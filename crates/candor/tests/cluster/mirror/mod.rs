//! The image mirror on the lab's two nodes, with real containerd.

mod stage;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use jiff::Timestamp;
use serde_json::{Value, json};

use self::stage::{
    HOSTS, Image, REGISTRY, Stage, address, configuration, fetch, lab, lab_folder, on_node,
    registry_url,
};
use crate::harness::{Namespace, Ran, binary, eventually, install_arguments, run};

const MIRROR: &str = "daemonset/candor-mirror -n candor-mirror";
const CONFIG: &str = "/etc/containerd/config.toml";

fn install(ns: &Namespace, more: &str) -> Ran {
    let usual = install_arguments();
    ns.candor(usual.iter().map(String::as_str).chain(more.split_whitespace()))
}

fn kubectl(ns: &Namespace, line: &str) -> Ran {
    ns.kubectl(line.split(' '))
}

fn mirror_pod(ns: &Namespace, node: u8) -> Value {
    let pods = format!("pods -n candor-mirror --field-selector spec.nodeName=node{node}");
    ns.get(&pods).unwrap()["items"][0].take()
}

#[track_caller]
fn assert_sent_once_to(client: &str, image: &Image) {
    // The registry logs a request only after it has answered.
    let receivers = eventually("the registry to log each layer", || match image.receivers() {
        receivers if receivers.iter().any(Vec::is_empty) => Err(format!("{receivers:?}")),
        receivers => Ok(receivers),
    });
    assert_eq!(receivers, [[client]; 2]);
}

/// In one test, since each install of the mirror stops the whole suite.
#[test]
fn the_daemon_set_from_install_to_removal() {
    let ns = Namespace::exclusive();
    let stage = Stage::default();
    let hosts = format!("[host.\"{}\"]", registry_url());
    stage.add_hosts(1, REGISTRY, &hosts);
    stage.add_hosts(2, "_default", &hosts);
    let before = configuration();
    stage.afterwards(|| install(&ns, "--no-mirror"));

    let flags = format!("--mirror --mirror-upstream {REGISTRY}");
    a_containerd_that_would_ignore_it_is_named(&ns, &flags);
    install(&ns, &flags).ok();
    assert_ne!(configuration(), before);
    installing_again_keeps_it(&ns, &flags);
    each_layer_leaves_the_registry_once(&ns, &stage);

    let image = stage.push(&format!("{}/large", ns.name), 30);
    {
        let throttled = Stage::default();
        throttled.afterwards(|| lab("exec tc qdisc del dev node2 root"));
        lab("exec tc qdisc add dev node2 root tbf rate 4mbit burst 32kb latency 50ms").ok();
        a_slow_pull_shows_its_progress(&ns, &image);
        kill_for_good(&ns, 2);
    }
    ns.wait_until_ready("pod/slow");
    let image = stage.push(&format!("{}/direct", ns.name), 1);
    ns.apply(&image.pod("direct", 2).to_string());
    ns.wait_until_ready("pod/direct");
    assert_sent_once_to("containerd", &image);

    assert_ne!(configuration()[1], before[1]);
    ns.candor(["uninstall"]).ok();
    assert_eq!(configuration(), before);
    assert_eq!((ns.get(MIRROR), ns.get("clusterrole/candor-mirror")), (None, None));
}

fn a_containerd_that_would_ignore_it_is_named(ns: &Namespace, flags: &str) {
    let stage = Stage::default();
    stage.afterwards(|| on_node(2, &format!("sed -i 's/^#registry/registry/' {CONFIG}")));
    on_node(2, &format!("sed -i 's/^registry/#registry/' {CONFIG}")).ok();
    install(ns, flags).fails(1, &["node2", "sets no config_path", "restart containerd"]);
}

fn installing_again_keeps_it(ns: &Namespace, flags: &str) {
    let generation = || ns.get(MIRROR).unwrap()["metadata"]["generation"].take();
    let before = generation();
    install(ns, "").ok();
    ns.write("all.yaml", install(ns, &format!("{flags} --dry-run")).ok());
    let applied = kubectl(ns, "apply --server-side --field-manager=candor-install -f all.yaml");
    assert!(applied.ok().contains("daemonset.apps/candor-mirror"));
    assert_eq!(generation(), before);
}

fn wait_for_peers(ns: &Namespace) {
    for node in [1, 2] {
        let pod = mirror_pod(ns, node)["metadata"]["name"].as_str().unwrap().to_owned();
        eventually("the mirror to know both nodes", || {
            let log = kubectl(ns, &format!("logs -n candor-mirror {pod}")).stdout;
            let last = log.lines().rfind(|line| line.contains("the peers changed"));
            if last.is_some_and(|line| line.contains("\"count\":2")) { Ok(()) } else { Err(log) }
        });
    }
}

fn each_layer_leaves_the_registry_once(ns: &Namespace, stage: &Stage) {
    wait_for_peers(ns);
    let image = stage.push(&format!("{}/herd", ns.name), 8);
    let pods = [image.pod("one", 1), image.pod("two", 2)];
    ns.apply(&json!({"apiVersion": "v1", "kind": "List", "items": pods}).to_string());
    ns.wait_until_ready("pod/one");
    ns.wait_until_ready("pod/two");
    assert_sent_once_to("candor", &image);
}

fn a_slow_pull_shows_its_progress(ns: &Namespace, image: &Image) {
    let has_figures = |text: &str| {
        let parts = [" MB at ", "B/s from ", "s left", "ImagePullSlow"];
        parts.iter().all(|part| text.contains(part))
    };
    ns.apply(&image.pod("slow", 2).to_string());
    kubectl(ns, "create rolebinding view --clusterrole=view --user=viewer").ok();
    let mut viewer: Value = serde_json::from_slice(&fs::read(ns.kubeconfig()).unwrap()).unwrap();
    viewer["users"][0]["user"]["as"] = "viewer".into();
    ns.write("viewer.json", viewer.to_string());
    eventually("`why` to show a viewer the progress", || {
        let ran = ns.candor(["why", "pod/slow", "--kubeconfig=viewer.json", "--save=saved.json"]);
        if has_figures(&ran.stdout) { Ok(()) } else { Err(format!("{ran:?}")) }
    });
    let saved = ns.candor(["why", "pod/slow", "--from=saved.json"]).fails(3, &[]);
    assert!(has_figures(&saved.stdout), "{saved:?}");
    // By the cluster's own clock, which leaves out how long this test's commands take to start.
    let [began, shown] = ["Pulling", "PullProgress"].map(|reason| {
        let events = format!("events --field-selector involvedObject.name=slow,reason={reason}");
        let time = ns.get(&events).unwrap()["items"][0]["metadata"]["creationTimestamp"].take();
        time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
    });
    assert!(shown - began <= 10, "the first figures came after {} s", shown - began);

    let pod = json!({"nodeName": "node2", "containers": [{"image": image.name}]});
    let spec = json!({
        "runtime": "python3.12", "handler": "a.b", "function": "def b(event, context): pass",
        "deployment": {"spec": {"template": {"spec": pod}}},
    });
    let function = json!({"apiVersion": "kubeless.io/v1beta1", "kind": "Function", "metadata": {"name": "slow"}, "spec": spec});
    ns.write("function.json", function.to_string());
    let mut deploy = ns.command(binary());
    deploy.args(["deploy", "function.json", "--timeout=60s"]).stderr(Stdio::piped());
    let mut deploy = deploy.spawn().unwrap();
    let mut lines = BufReader::new(deploy.stderr.take().unwrap()).lines().map_while(Result::ok);
    let mut said = String::new();
    let is_shown = lines.any(|line| {
        said += &format!("{line}\n");
        has_figures(&line) && line.contains(&image.name)
    });
    deploy.kill().and_then(|()| deploy.wait()).unwrap();
    assert!(is_shown, "{said}");
    let status = ns.get("function/slow").unwrap()["status"].to_string();
    assert!(has_figures(&status), "{status}");
}

/// With SIGKILL, so that nothing is restored, and without the file that a new start would need.
fn kill_for_good(ns: &Namespace, node: u8) {
    let pod = mirror_pod(ns, node);
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    on_node(node, &format!("rm /var/lib/kubelet/pods/{uid}/volumes/*/shared/*")).ok();
    for container in pod["status"]["containerStatuses"].as_array().unwrap() {
        let id = container["containerID"].as_str().unwrap().trim_start_matches("containerd://");
        on_node(node, &format!("ctr -n k8s.io tasks kill -s KILL {id}")).ok();
    }
}

#[test]
fn both_a_static_mirror_and_the_daemon_set_serve_without_the_api_server_or_dns() {
    let ns = Namespace::exclusive();
    let stage = Stage::default();
    let operator = ns.get("deployment/candor-operator -n candor-system").unwrap();
    let candor = operator["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
    let adapted = |example: &str| {
        example
            .replace("registry.example.com/team/candor:0.1.0", candor)
            .replace("http://192.0.2.1:5000", &registry_url())
            .replace("192.0.2.11", &address(1))
            .replace("192.0.2.12", &address(2))
    };
    let image = stage.push(&format!("{}/static", ns.name), 4);

    let other = stage.push(&format!("{}/other", ns.name), 1);
    stage.afterwards(|| install(&ns, "--no-mirror"));
    install(&ns, "--mirror --mirror-upstream docker.io").ok();
    wait_for_peers(&ns);

    stage.afterwards(|| lab("outage end"));
    lab("outage begin").ok();
    let assert_down = || {
        kubectl(&ns, "get --raw /readyz").fails(1, &["refused"]);
        run(ns.command("getent").args(["hosts", "kubernetes.default.svc.cluster.local"]))
            .fails(2, &[]);
    };
    assert_down();
    let start = |node: u8, name: &str, manifest: &str, port: u16| {
        let file = lab_folder().join(format!("node{node}/static-pods/{name}.yaml"));
        fs::write(&file, manifest).unwrap();
        let stop = format!(
            "rm {}; timeout 60 sh -c 'while ss -Hltn sport = {port} | grep -q .; do sleep 0.2; done'",
            file.display()
        );
        stage.afterwards(move || on_node(node, &stop));
    };
    for node in [1, 2] {
        let hosts = include_str!("../../../../../examples/static-mirror/hosts.toml");
        stage.add_hosts(node, REGISTRY, &adapted(hosts));
        let mirror = include_str!("../../../../../examples/static-mirror/pod.yaml");
        start(node, "mirror", &adapted(mirror), 5051);
    }
    for node in [1, 2] {
        eventually("the mirror to serve", || {
            fetch(&format!("http://{}:5051/readyz", address(node)))
        });
    }
    for node in [1, 2] {
        let mut pod = image.pod("static", node);
        pod["spec"]["hostNetwork"] = true.into();
        pod["spec"]["terminationGracePeriodSeconds"] = 1.into();
        start(node, "app", &pod.to_string(), 8099);
    }
    for node in [1, 2] {
        let page =
            eventually("the pod to serve", || fetch(&format!("http://{}:8099/", address(node))));
        assert_eq!(page, format!("{}/static", ns.name));
    }
    assert_sent_once_to("candor", &image);

    for node in [1, 2] {
        let name = other.name.replace(REGISTRY, "docker.io");
        on_node(node, &format!("ctr -n k8s.io images pull --hosts-dir {HOSTS} {name}")).ok();
    }
    assert_sent_once_to("candor", &other);
    assert_down();
}
