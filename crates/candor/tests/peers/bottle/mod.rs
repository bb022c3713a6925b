//! Sends the same seeded requests to Candor and to an app on the real Bottle.

use std::io;
use std::process::Command;

use crate::{IS_INSTALLED, ROOT, pytest};

#[test]
fn handlers_answer_as_under_bottle() -> io::Result<()> {
    // The installs share their installer, so they take turns.
    assert!(*IS_INSTALLED, "bench/peers/install failed");
    let status = Command::new(format!("{ROOT}/bench/peers/install")).arg("bottle").status()?;
    assert!(status.success(), "bench/peers/install bottle failed");
    pytest("bottle", "bottle/test_bottle.py")
}
