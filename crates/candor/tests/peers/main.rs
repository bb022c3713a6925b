//! Runs the pytest suites of this folder against real peers, which it installs on first use.
//! Each suite runs in its client's environment, since those need different versions of protobuf.

mod bottle;
mod express;

use std::io;
use std::process::Command;
use std::sync::LazyLock;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

static IS_INSTALLED: LazyLock<bool> = LazyLock::new(|| {
    let mut install = Command::new(format!("{ROOT}/bench/peers/install"));
    let status = install.args(["seldon-core", "mlserver", "tritonclient"]).status();
    status.is_ok_and(|status| status.success())
});

fn pytest(environment: &str, suite: &str) -> io::Result<()> {
    assert!(*IS_INSTALLED, "bench/peers/install failed");
    let output = Command::new(format!("{ROOT}/.tools/{environment}/bin/python"))
        .args(["-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider", suite])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers"))
        .env("CANDOR", env!("CARGO_BIN_EXE_candor"))
        .output()?;
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&report));
    Ok(())
}

#[test]
fn seldon_core() -> io::Result<()> {
    pytest("seldon-core", "test_seldon.py")
}

#[test]
fn tritonclient_and_mlserver() -> io::Result<()> {
    pytest("tritonclient", "test_v2.py")
}

#[test]
fn our_servers_beside_mlserver() -> io::Result<()> {
    pytest("mlserver", "test_mlserver.py")
}

#[test]
fn packages_for_models() -> io::Result<()> {
    pytest("mlserver", "test_packages.py")
}
