//! What a function's pod may say of its failed calls.

use std::net::IpAddr;
use std::path::PathBuf;

use candor_api::calls::{FAILING_KEY, NODE_VARIABLE, STATUS_FOLDER};
use candor_runtime::pod::Reporting;

use super::{last_words, secrets};

#[derive(clap::Args)]
pub(super) struct Cluster {
    /// The address of the pod's node. Without it, nothing is reported
    #[arg(long, hide = true, env = NODE_VARIABLE)]
    node: Option<IpAddr>,

    #[arg(long, hide = true, default_value = STATUS_FOLDER)]
    status_dir: PathBuf,
}

impl Cluster {
    /// To be called before the code loads, which may read a Secret's file that changes later.
    pub(super) fn reporting(&self) -> Option<Reporting> {
        let node = self.node?;
        let at_start = secrets::of_this_function().redactor();
        let summarise = move |error: &str| {
            let mut error = error.to_owned();
            at_start.hide_in(&mut error);
            secrets::of_this_function().redactor().hide_in(&mut error);
            let lines = last_words::error_first(&error).into_iter();
            lines.map(|line| candor_why::redacted(&line, &[])).collect()
        };
        let marker = self.status_dir.join(FAILING_KEY);
        Some(Reporting { node, marker, summarise: Box::new(summarise) })
    }
}
