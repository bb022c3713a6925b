//! What an init container resolved, so that every later pod of its revision gets the same.
//!
//! The container leaves a [`Pin`] as its termination message. The operator keeps that of the first
//! ready pod in a ConfigMap, and later pods find it in the file that [`FILE_VARIABLE`] names.

use std::fmt;

/// A pod template's annotation. With a new value, everything is resolved afresh.
pub const RESTART_ANNOTATION: &str = "candor.run/restarted-at";

/// Names what a container resolves. Containers that agree on it share a pin.
pub const ID_VARIABLE: &str = "CANDOR_PIN_ID";
/// The file is absent until a pod has been ready.
pub const FILE_VARIABLE: &str = "CANDOR_PIN_FILE";
/// A digest of the restart stamp, which keeps a restart from finding the store's earlier packages.
pub const RESTART_VARIABLE: &str = "CANDOR_PIN_RESTART";

pub const FIX: &str = "put them back, or run `candor rollout restart` to take what is there now";

const HEADING: &str = "pinned ";
/// The kubelet keeps only the end of a longer message.
const LONGEST: usize = 4096;

/// The digest comes first, since the kubelet cuts the messages of a pod with many containers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    /// Equal for containers that got the same.
    pub digest: String,
    /// One line that helps to get the same again. It may have been cut short.
    pub details: String,
}

impl Pin {
    /// None for any other text. What it accepts is safe to store and to show.
    pub fn parse(text: &str) -> Option<Self> {
        let (digest, details) = text.strip_prefix(HEADING)?.split_once('\n')?;
        let details = details.trim_end();
        let is_plain = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/:, ".contains(&byte))
        };
        (text.len() <= LONGEST && !digest.is_empty() && is_plain(digest) && is_plain(details))
            .then(|| Self { digest: digest.to_owned(), details: details.to_owned() })
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{HEADING}{}\n{}", self.digest, self.details);
        write!(formatter, "{text:.LONGEST$}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_that_is_cut_keeps_its_whole_digest_or_is_none() {
        let text = Pin { digest: "ab:12".into(), details: "x".repeat(9000) }.to_string();
        assert_eq!(text.len(), LONGEST);
        for length in 0..=LONGEST {
            let digest = Pin::parse(&text[..length]).map(|pin| pin.digest);
            assert_eq!(digest.as_deref(), (length > "pinned ab:12".len()).then_some("ab:12"));
        }
    }

    #[test]
    fn other_text_is_no_pin() {
        for text in ["[InitFailed] no\n", "pinned \n", "pinned a\u{1b}\n", "pinned a\nb\nc"] {
            assert_eq!(Pin::parse(text), None, "{text:?}");
        }
    }
}
