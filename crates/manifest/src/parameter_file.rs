//! Reads the `KEY=VALUE` lines of a `--param-file`, as `oc` does.

use std::collections::BTreeMap;
use std::path::Path;

use candor_api::{Problem, quoted};

use crate::Diagnostic;
use crate::files::MAX_FILE;
use crate::source;

/// Adds the file's values to `into`. No diagnostic shows a line, since any may hold a password.
pub(crate) fn read(
    path: &Path,
    bytes: &[u8],
    into: &mut BTreeMap<String, String>,
) -> Vec<Diagnostic> {
    let Some(text) = source::decode(bytes).ok().filter(|_| bytes.len() <= MAX_FILE) else {
        let message = format!("this is not UTF-8 text of up to {} MiB", MAX_FILE >> 20);
        let problem = Problem::error("", message).hint("name a file of KEY=VALUE lines");
        return vec![Diagnostic::about(path, problem)];
    };
    let text = text.replace("\r\n", "\n");
    let mut diagnostics = Vec::new();
    for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if let Some(problem) = assign(line, into) {
            let (line, column) = (Some(number), Some(1));
            diagnostics.push(Diagnostic { line, column, ..Diagnostic::about(path, problem) });
        }
    }
    diagnostics
}

fn assign(line: &str, into: &mut BTreeMap<String, String>) -> Option<Problem> {
    let is_key = |key: &str| {
        !key.is_empty() && key.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
    };
    let pair = line.strip_prefix("export ").unwrap_or(line).split_once(['=', ':']);
    let Some((key, written)) = pair.map(|(key, it)| (key.trim(), it)).filter(|it| is_key(it.0))
    else {
        let hint = r#"write KEY=VALUE on one line, with \n in quotes for a line break"#;
        return Some(Problem::error("", "this line sets no parameter").hint(hint));
    };
    if let Some(value) = unquote(written.trim()) {
        into.insert(key.to_owned(), value);
        return None;
    }
    let (value, comment) = written.split_once('#').unzip();
    let value = value.unwrap_or(written);
    into.insert(key.to_owned(), value.trim().to_owned());
    (comment.is_some() && !value.ends_with(char::is_whitespace)).then(|| {
        Problem::warning(
            "",
            format!("the value of {} ends at its `#`, as it does for oc", quoted(key)),
        )
        .hint("put the value in quotes, or a space before the comment")
    })
}

/// None unless the text is one quoted value, with at most a comment after it.
fn unquote(written: &str) -> Option<String> {
    let mut characters = written.chars();
    let quote = characters.next().filter(|first| matches!(first, '"' | '\''))?;
    let mut value = String::new();
    loop {
        value.push(match characters.next()? {
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                other => other,
            },
            last if last == quote
                && matches!(characters.as_str().trim_start().bytes().next(), None | Some(b'#')) =>
            {
                return Some(value);
            }
            other => other,
        });
    }
}
