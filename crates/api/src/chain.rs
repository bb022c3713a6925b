//! Words an error by its chain of sources, which its own text may leave out.

use std::error::Error;
use std::iter::successors;

/// An error and all its sources on one line, each said once.
pub fn causes(error: &dyn Error) -> String {
    let sources = successors(error.source(), |&error| error.source()).map(ToString::to_string);
    sources.fold(error.to_string(), |line, source| {
        if line.contains(&source) { line } else { format!("{line}: {source}") }
    })
}

/// The last of an error's sources, or the error itself if it has none.
pub fn root_cause(error: &dyn Error) -> String {
    let root = successors(error.source(), |&error| error.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::{causes, root_cause};

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Link(&'static str, #[source] Option<Box<dyn std::error::Error>>);

    #[test]
    fn a_chain_is_told_whole_or_by_its_root() {
        for (texts, whole, root) in [
            (&["refused"][..], "refused", "refused"),
            (&["send", "connect", "refused"], "send: connect: refused", "refused"),
            (&["send: connect", "connect", "refused"], "send: connect: refused", "refused"),
        ] {
            let link = |source, text: &&'static str| Some(Link(text, source).into());
            let error = texts.iter().rev().fold(None, link).unwrap();
            assert_eq!(causes(&*error), whole);
            assert_eq!(root_cause(&*error), root);
        }
    }
}
