//! The real `oc`, verb by verb as docs/from-openshift.md lists them.

use serde_json::json;

use super::{assert_has, candor, config, with_hook};
use crate::harness::{Namespace, Ran, registry_host, run};

fn oc(ns: &Namespace, line: &str) -> Ran {
    run(ns.command("oc").env("HOME", ns.folder()).args(line.split(' ')))
}

#[test]
fn oc_reads_scales_follows_and_steers_a_config() {
    let ns = Namespace::new();
    let write = |config: serde_json::Value| ns.write("shop.json", config.to_string());
    write(config("one"));
    oc(&ns, "create -f shop.json").ok();
    // Until then, oc takes it for one that waits for a request.
    ns.wait_for("dc/shop", "to have a revision", |it| it["status"]["latestVersion"] == 1);
    assert_has(
        &oc(&ns, "rollout status dc/shop --timeout 2m").ok(),
        &["\"shop-1\" successfully rolled out"],
    );
    oc(&ns, "scale dc/shop --replicas 2").ok();
    ns.wait_for("dc/shop", "to have two pods", |it| it["status"]["availableReplicas"] == 2);
    assert_has(
        &oc(&ns, "get dc").ok(),
        &["NAME REVISION DESIRED CURRENT TRIGGERED BY", "shop 1 2 2 config"],
    );
    assert_has(
        &oc(&ns, "describe dc/shop").ok(),
        &[
            "Latest Version: 1",
            "Deployment #1 (latest):",
            "Status: Complete",
            "Replicas: 2 current / 2 desired",
            "2 Running",
        ],
    );

    write(with_hook(config("two"), "trap 'exit 1' TERM; sleep 999 & wait"));
    oc(&ns, "apply --server-side --force-conflicts -f shop.json").ok();
    let hook =
        || ns.wait_for("pod/shop-2-hook-pre", "to run", |pod| pod["status"]["phase"] == "Running");
    hook();
    oc(&ns, "rollout cancel dc/shop").ok();
    oc(&ns, "rollout status dc/shop --timeout 2m").fails(1, &["cancelled"]);
    assert_has(
        &oc(&ns, "rollout history dc/shop").ok(),
        &["1 Complete config change", "2 Failed cancelled by the user"],
    );
    assert_has(&oc(&ns, "rollout history dc/shop --revision 2").ok(), &["serving two"]);
    ns.wait_until_gone("pod/shop-2-hook-pre");
    oc(&ns, "rollout retry dc/shop").ok();
    hook();

    let pinned = candor(&ns, &format!("tag {}/library/busybox base:1", registry_host())).ok();
    assert_has(&oc(&ns, "get is").ok(), &["base 1"]);
    assert_has(&oc(&ns, "describe is/base").ok(), &[&pinned]);
    oc(&ns, "delete dc/shop is/base").ok();
    ns.wait_until_gone("rc/shop-1");
}

#[test]
fn the_other_verbs_start_no_rollout() {
    let ns = Namespace::new();
    let mut config = config("one");
    ns.write("shop.json", config.to_string());
    oc(&ns, "apply -f shop.json").ok();
    ns.wait_until_ready("dc/shop");
    config["spec"]["minReadySeconds"] = json!(1);
    ns.write("shop.json", config.to_string());
    for line in [
        "apply -f shop.json",
        "rollout undo dc/shop",
        "rollback shop",
        "rollout pause dc/shop",
        "set env dc/shop A=b",
        "set image dc/shop web=other",
        "set triggers dc/shop --manual",
        "logs dc/shop",
        &format!("import-image shop --confirm --from={}/library/busybox", registry_host()),
        &format!("tag --source=docker {}/library/busybox:latest shop:1", registry_host()),
    ] {
        oc(&ns, line).fails(1, &[]);
    }
    // It reports success, and rewrites the template with empty fields.
    oc(&ns, "rollout latest dc/shop").ok();
    assert_eq!(ns.wait_until_ready("dc/shop")["status"]["latestVersion"], 1);
}
