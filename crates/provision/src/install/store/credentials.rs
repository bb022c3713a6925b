//! Finds the credentials that an installer was given, so that no entry carries them.

use std::collections::BTreeSet;
use std::io::{self, Read};

use memchr::memmem;

use crate::install::Job;

/// Ends of the names of settings that hold one, such as `_authToken` and `NPM_TOKEN`.
const NAMES: &[&str] = &["token", "password", "secret", "auth"];
/// Anything shorter is looked for only as part of its URL, since it would turn up by chance.
const DISTINCTIVE_BYTES: usize = 12;
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Credentials(BTreeSet<String>);

impl Credentials {
    /// From the installer's variables, the dependency files and its configuration files.
    pub(super) fn of(job: &Job<'_>, lists: &[String], configuration: &[String]) -> Self {
        let is_installers = |name: &str| {
            let name = name.to_ascii_uppercase();
            name.starts_with("PIP_") || name.starts_with("NPM_") || name.ends_with("_PROXY")
        };
        let mut found = Self::default();
        for (name, value) in job.env.iter().filter(|(name, _)| is_installers(name)) {
            found.add(&format!("{name}={value}"));
            found.add(value);
        }
        for text in lists.iter().chain(configuration) {
            let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
            found.add(&names.fold(text.clone(), |text, name| {
                text.replace(&format!("${{{name}}}"), &job.variable(name).unwrap_or_default())
            }));
        }
        found
    }

    fn add(&mut self, text: &str) {
        for (name, value) in text.lines().filter_map(|line| line.trim().split_once(['=', ' '])) {
            if NAMES.iter().any(|end| name.to_ascii_lowercase().ends_with(end)) {
                self.add_if_distinctive(value.trim_matches([' ', '=', '"', '\'']));
            }
        }
        let words = text.split(|c: char| c.is_whitespace() || matches!(c, '"' | '\''));
        for (_, url) in words.filter_map(|word| word.split_once("://")) {
            let authority = url.split('/').next().unwrap_or(url);
            if let Some((user, _)) = authority.rsplit_once('@') {
                let password = user.split_once(':').map(|(_, password)| password);
                self.0.extend(password.map(|_| format!("//{user}@")));
                self.add_if_distinctive(password.unwrap_or(user));
            }
            if let Some((_, query)) = url.split('#').next().unwrap_or(url).split_once('?') {
                self.add_if_distinctive(query);
            }
        }
    }

    fn add_if_distinctive(&mut self, secret: &str) {
        self.0.extend((secret.len() >= DISTINCTIVE_BYTES).then(|| secret.to_owned()));
    }

    pub(super) fn are_in(&self, mut content: impl Read) -> io::Result<bool> {
        let Some(longest) = self.0.iter().map(String::len).max() else { return Ok(false) };
        let mut window = Vec::new();
        while content.by_ref().take(CHUNK_BYTES).read_to_end(&mut window)? > 0 {
            if self.0.iter().any(|secret| memmem::find(&window, secret.as_bytes()).is_some()) {
                return Ok(true);
            }
            // One may lie across two chunks.
            window.drain(..window.len().saturating_sub(longest));
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_found_however_they_are_given() {
        for (text, expected) in [
            ("-i https://me:pw@index.example/simple\r\n", &["//me:pw@"][..]),
            ("x=http://u:correct-horse@h", &["//u:correct-horse@", "correct-horse"]),
            (r#""a": "git+https://0123456789abcdef@git.example/a@v1""#, &["0123456789abcdef"]),
            ("a @ https://files.example/a.whl?sig=0123456789#sha256=0", &["sig=0123456789"]),
            ("//npm.example/:_authToken = \"0123456789abcdef\"", &["0123456789abcdef"]),
            ("always-auth=true\ngit+ssh://git@git.example/a\nhttps://a.example/b?c=1", &[]),
        ] {
            let mut found = Credentials::default();
            found.add(text);
            assert_eq!(Vec::from_iter(found.0), expected, "{text}");
        }
    }

    #[test]
    fn one_that_lies_across_two_chunks_is_seen() {
        let credentials = Credentials(["correct-horse".into()].into());
        let padding = || io::repeat(b' ').take(CHUNK_BYTES - 4);
        assert!(credentials.are_in(padding().chain(&b"correct-horse"[..])).unwrap());
        assert!(!credentials.are_in(padding().chain(&b"correct-house"[..])).unwrap());
    }
}
