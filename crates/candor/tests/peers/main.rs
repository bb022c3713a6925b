//! Runs the pytest suites of this folder against real peers, which it installs on first use.
//! Each suite runs in its client's environment, since those need different versions of protobuf.

use std::io;
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn pytest(environment: &str, suite: &str) -> io::Result<bool> {
    let status = Command::new(format!("{ROOT}/.tools/{environment}/bin/python"))
        .args(["-m", "pytest", "--quiet", "-p", "no:cacheprovider", suite])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers"))
        .env("CANDOR", env!("CARGO_BIN_EXE_candor"))
        .status()?;
    Ok(status.success())
}

#[test]
fn peers_work_with_candor() -> io::Result<()> {
    let mut install = Command::new(format!("{ROOT}/bench/peers/install"));
    assert!(install.args(["seldon-core", "mlserver", "tritonclient"]).status()?.success());
    let seldon = pytest("seldon-core", "test_seldon.py")?;
    let v2 = pytest("tritonclient", "test_v2.py")?;
    assert!(seldon && v2, "see pytest's report above");
    Ok(())
}
