//! Where the runtime's words, and those of handlers, go.

use std::path::Path;
use std::sync::Arc;

use candor_provision::Notice;

/// One thing to log about a function.
#[derive(Clone, Copy, Debug)]
pub enum Line<'a> {
    /// A line that its code printed: byte for byte with its ending, and as plain text without.
    Printed { raw: &'a [u8], text: &'a str },
    /// What the runtime is doing.
    Progress(&'a str),
    /// Something that went wrong, or may.
    Warning(&'a str),
}

type Sink = dyn Fn(Line<'_>) + Send + Sync;

/// Receives each [`Line`], on any thread. It may block only on a printed one: the rest come from
/// the event loop.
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
            Line::Printed { raw, text } => log.printed(raw, &relative(text, &folder)),
            Line::Warning(text) => log.warning(relative(text, &folder)),
            Line::Progress(text) => log.progress(text),
        })
    }

    /// Passes on what a step of provisioning has to say.
    pub fn notice(&self, notice: Notice) {
        match notice {
            Notice::Progress(text) => self.progress(text),
            Notice::Warning(text) => self.warning(text),
        }
    }

    pub(crate) fn printed(&self, raw: &[u8], text: &str) {
        self.0(Line::Printed { raw, text });
    }

    pub fn progress(&self, text: impl AsRef<str>) {
        self.0(Line::Progress(text.as_ref()));
    }

    pub fn warning(&self, text: impl AsRef<str>) {
        self.0(Line::Warning(text.as_ref()));
    }
}

pub(crate) fn relative(text: &str, folder: &Path) -> String {
    let prefix = format!("{}/", folder.display());
    text.replace(&format!("file://{prefix}"), "").replace(&prefix, "")
}
