//! Where the runtime's words, and those of handlers, go.

use std::path::Path;
use std::sync::Arc;

/// One thing to log about a function.
#[derive(Clone, Copy, Debug)]
pub enum Line<'a> {
    /// A line that its code printed.
    Printed(&'a str),
    /// What the runtime is doing.
    Progress(&'a str),
    /// Something that went wrong, or may.
    Warning(&'a str),
}

type Sink = dyn Fn(Line<'_>) + Send + Sync;

/// Receives each [`Line`], on any thread.
#[derive(Clone)]
pub struct Log(Arc<Sink>);

impl Log {
    pub fn new(sink: impl Fn(Line<'_>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(sink))
    }

    /// A log that shows paths as the user knows them, without the folder that holds our copy.
    pub(crate) fn relative_to(&self, folder: &Path) -> Self {
        let (log, folder) = (self.clone(), folder.to_owned());
        Self::new(move |line| match line {
            Line::Printed(text) => log.printed(&relative(text, &folder)),
            Line::Warning(text) => log.warning(relative(text, &folder)),
            Line::Progress(text) => log.progress(text),
        })
    }

    pub(crate) fn printed(&self, text: &str) {
        self.0(Line::Printed(text));
    }

    pub(crate) fn progress(&self, text: impl AsRef<str>) {
        self.0(Line::Progress(text.as_ref()));
    }

    pub(crate) fn warning(&self, text: impl AsRef<str>) {
        self.0(Line::Warning(text.as_ref()));
    }
}

pub(crate) fn relative(text: &str, folder: &Path) -> String {
    let prefix = format!("{}/", folder.display());
    text.replace(&format!("file://{prefix}"), "").replace(&prefix, "")
}
