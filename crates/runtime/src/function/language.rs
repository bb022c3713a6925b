//! All that the front knows of each language.

use std::time::Duration;

use candor_api::Language;

use crate::launcher::{NODE_FUNCTION, PYTHON_FUNCTION, Source};

pub(super) struct Traits {
    pub(super) worker: Source,
    /// Kubeless's variable for the largest body, the bytes in its unit, and its default.
    pub(super) body_limit: (&'static str, usize, usize),
    /// Multipart bodies may be this large, however low that limit is.
    pub(super) upload_allowance: usize,
    pub(super) calls_per_worker: usize,
    pub(super) workers: usize,
    pub(super) patience: Duration,
    /// Kubeless's runtime for the language answered preflight requests and allowed every origin.
    pub(super) allows_any_origin: bool,
    /// It also put the module in the `method` label of its metrics.
    pub(super) labels_module: bool,
}

const PYTHON: Traits = Traits {
    worker: PYTHON_FUNCTION,
    body_limit: ("FUNC_MEMFILE_MAX", 1, 100 << 20),
    upload_allowance: 0,
    calls_per_worker: 256,
    // Threads serve blocking handlers. A spare doubles what globals hold, so it is a last resort.
    workers: 2,
    patience: Duration::from_secs(1),
    allows_any_origin: false,
    labels_module: false,
};

const NODE: Traits = Traits {
    worker: NODE_FUNCTION,
    body_limit: ("REQ_MB_LIMIT", 1 << 20, 1),
    upload_allowance: 100 << 20,
    calls_per_worker: 1024,
    workers: 4,
    patience: Duration::from_millis(100),
    allows_any_origin: true,
    labels_module: true,
};

impl Traits {
    pub(super) const fn of(language: Language) -> &'static Self {
        match language {
            Language::Python => &PYTHON,
            Language::Node => &NODE,
        }
    }
}
