//! Sends the same seeded requests to Candor and to an app on the real Express 4.

use std::process::Command;
use std::{fs, io};

use crate::ROOT;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/express");

fn run(command: &mut Command) -> io::Result<()> {
    let output = command.output()?;
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&report));
    Ok(())
}

/// Gives the folder of the peer's packages.
fn install() -> io::Result<String> {
    let tools = format!("{ROOT}/.tools/express");
    let (pins, marker) = (fs::read(format!("{FOLDER}/package-lock.json"))?, "installed");
    if !fs::read(format!("{tools}/{marker}")).is_ok_and(|installed| installed == pins) {
        fs::create_dir_all(&tools)?;
        for name in ["package.json", "package-lock.json"] {
            fs::copy(format!("{FOLDER}/{name}"), format!("{tools}/{name}"))?;
        }
        run(Command::new("npm")
            .args(["ci", "--ignore-scripts", "--no-audit"])
            .current_dir(&tools))?;
        fs::write(format!("{tools}/{marker}"), pins)?;
    }
    Ok(format!("{tools}/node_modules"))
}

#[test]
fn handlers_answer_as_under_express() -> io::Result<()> {
    run(Command::new("node")
        .arg("compare.js")
        .current_dir(FOLDER)
        .env("NODE_PATH", install()?)
        .env("CANDOR", env!("CARGO_BIN_EXE_candor")))
}
