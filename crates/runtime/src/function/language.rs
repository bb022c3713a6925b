//! All that the front knows of each language.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use candor_api::Language;

pub(super) struct Traits {
    /// The worker's source by path, its entry point first.
    pub(super) worker: &'static [(&'static str, &'static str)],
    /// Kubeless's variable for the largest body, the bytes in its unit, and its default.
    pub(super) body_limit: (&'static str, usize, usize),
    /// Multipart bodies may be this large, however low that limit is.
    pub(super) upload_allowance: usize,
    pub(super) calls_per_worker: usize,
    pub(super) workers: usize,
    pub(super) patience: Duration,
    /// Kubeless's runtime for the language answered preflight requests and allowed every origin.
    pub(super) allows_any_origin: bool,
    /// It also took `application/json` with parameters, such as a charset, for JSON.
    pub(super) ignores_type_parameters: bool,
    /// It also put the module in the `method` label of its metrics.
    pub(super) labels_module: bool,
}

macro_rules! embed {
    ($language:literal: $($path:literal),+) => {
        &[$(($path, include_str!(concat!("../../workers/", $language, "/", $path)))),+]
    };
}

const PYTHON: Traits = Traits {
    worker: embed!("python":
        "start.py", "candor_worker/__init__.py", "candor_worker/channel.py",
        "candor_worker/bottle_globals.py", "candor_worker/fast_json.py", "candor_worker/stdlib.py",
        "candor_worker/fields.py", "candor_worker/forms.py", "candor_worker/function.py",
        "candor_worker/loader.py", "candor_worker/request.py", "candor_worker/response.py",
        "candor_worker/threads.py"),
    body_limit: ("FUNC_MEMFILE_MAX", 1, 100 << 20),
    upload_allowance: 0,
    calls_per_worker: 256,
    // Threads serve blocking handlers. A spare doubles what globals hold, so it is a last resort.
    workers: 2,
    patience: Duration::from_secs(1),
    allows_any_origin: false,
    ignores_type_parameters: false,
    labels_module: false,
};

const NODE: Traits = Traits {
    worker: embed!("node": "start.cjs", "channel.cjs", "loader.cjs", "request.cjs", "response.cjs"),
    body_limit: ("REQ_MB_LIMIT", 1 << 20, 1),
    upload_allowance: 100 << 20,
    calls_per_worker: 1024,
    workers: 4,
    patience: Duration::from_millis(100),
    allows_any_origin: true,
    ignores_type_parameters: true,
    labels_module: true,
};

impl Traits {
    pub(super) const fn of(language: Language) -> &'static Self {
        match language {
            Language::Python => &PYTHON,
            Language::Node => &NODE,
        }
    }

    pub(super) fn write_worker(&self, folder: &Path) -> io::Result<()> {
        self.worker.iter().try_for_each(|(path, source)| {
            let file = folder.join(path);
            fs::create_dir_all(file.parent().unwrap_or(folder))?;
            fs::write(file, source)
        })
    }
}
