//! Tells from a traceback whether the revision is at fault. In doubt, it is not.

use candor_api::Origin;

/// Errors that no variable, file or service brings about.
const MISTAKES: [&str; 7] = [
    "SyntaxError",
    "IndentationError",
    "TabError",
    "NameError",
    "ReferenceError",
    "ImportError",
    "ModuleNotFoundError",
];
/// How the loaders say that the code lacks what the manifest names.
const LACKS: [&str; 9] = [
    "has no function named ",
    "exports no function named ",
    "has no class named ",
    "'s files are: ",
    "but is called with (event, context)",
    ", which has no method ",
    "may answer wrongly with it",
    "Cannot find module '",
    "[ERR_MODULE_NOT_FOUND]",
];
/// In lower case, as are the following.
#[rustfmt::skip]
const UNREACHABLE: [&str; 24] = [
    "connection refused", "connection reset", "connection failed", "connection timed out",
    "connectionerror", "connecterror", "connecttimeout", "not connect", "n't connect",
    "to connect", "no route to host", "is unreachable", "gaierror", "name resolution",
    "name or service not known", "translate host name", "econnrefused", "econnreset",
    "etimedout", "ehostunreach", "getaddrinfo", "urlopen error", "serverselection",
    "system is starting up",
];
/// Words that suggest something outside the pod, however the program put it.
#[rustfmt::skip]
const OUTSIDE: [&str; 34] = [
    "connect", "timeout", "timed out", "reach", "availab", "ready", "retr", "wait", "network",
    "socket", "host", "http", "url", "fetch", "request", "response", "server", "service",
    "database", "db", "sql", "redis", "broker", "migrat", "auth", "credential", "password",
    "secret", "token", "denied", "errno", "enoent", "oserror", "memory",
];
/// The languages' own errors. A library's may be the answer of a service.
#[rustfmt::skip]
const BUILT_IN: [&str; 14] = [
    "Error", "TypeError", "RangeError", "Exception", "RuntimeError", "ValueError", "KeyError",
    "IndexError", "AttributeError", "ZeroDivisionError", "AssertionError", "RecursionError",
    "NotImplementedError", "UnboundLocalError",
];

/// Whether code failed to load because a service did not answer.
pub(super) fn is_upstream(traceback: &str, error: &str) -> bool {
    // Frames and the source that they quote are indented, and may hold any word.
    let mut messages = traceback.lines().filter(|line| !line.starts_with(' '));
    !is_mistake(error) && messages.any(|line| has_any(line, &UNREACHABLE))
}

/// `error` is the line of the traceback that names the error.
pub(super) fn of_code(traceback: &str, error: &str) -> Origin {
    let is_in_library = traceback.contains("site-packages") || traceback.contains("node_modules");
    if is_mistake(error) {
        Origin::Revision
    } else if BUILT_IN.contains(&class(error))
        && !is_in_library
        && !has_any(traceback, &OUTSIDE)
        && !has_any(traceback, &UNREACHABLE)
    {
        Origin::RevisionOrConfig
    } else {
        Origin::Unknown
    }
}

/// A prepackaged server only reads the model's file.
pub(super) fn of_saved_model(traceback: &str, error: &str) -> Origin {
    let is_machines = has_any(error, &["memory", "errno", "signal", "killed"]);
    match is_machines || is_upstream(traceback, error) {
        true => Origin::Unknown,
        false => Origin::Revision,
    }
}

fn is_mistake(error: &str) -> bool {
    // Node reports an answer that is not JSON as a SyntaxError too.
    (MISTAKES.contains(&class(error)) && !error.contains("JSON"))
        || LACKS.iter().any(|words| error.contains(words))
}

fn class(error: &str) -> &str {
    error.split([':', ' ']).next().unwrap_or_default()
}

fn has_any(text: &str, words: &[&str]) -> bool {
    let text = text.to_lowercase();
    words.iter().any(|word| text.contains(word))
}

#[cfg(test)]
mod tests {
    use Origin::*;

    use super::*;

    #[test]
    fn only_what_nothing_outside_can_mend_is_blamed_on_the_revision() {
        for (traceback, origin, upstream) in [
            ("  db.connect(\nSyntaxError: '(' was never closed", Revision, false),
            ("ModuleNotFoundError: No module named 'requests'", Revision, false),
            ("NameError: name 'ConnectionErrors' is not defined", Revision, false),
            ("Error: Cannot find module 'redis'", Revision, false),
            ("module app has no function named main; it defines: connect", Revision, false),
            ("  1 / 0\nZeroDivisionError: division by zero", RevisionOrConfig, false),
            ("RuntimeError: boom", RevisionOrConfig, false),
            ("KeyError: 'GREETING'", RevisionOrConfig, false),
            ("ConnectionRefusedError: [Errno 111] Connection refused", Unknown, true),
            ("socket.gaierror: [Errno -2] Name or service not known", Unknown, true),
            ("Error: connect ECONNREFUSED 10.0.0.1:5432", Unknown, true),
            ("OSError: Connection refused\n\nDuring handling:\nRuntimeError: no", Unknown, true),
            ("RuntimeError: the database is not ready", Unknown, false),
            ("psycopg2.errors.UndefinedTable: relation \"a\" does not exist", Unknown, false),
            ("  File \"site-packages/a.py\"\nValueError: no", Unknown, false),
            ("FileNotFoundError: [Errno 2] No such file or directory: '/a'", Unknown, false),
            ("SyntaxError: Unexpected token '<', \"<html>\" is not valid JSON", Unknown, false),
            ("it exited with 1", Unknown, false),
        ] {
            let error = traceback.lines().last().unwrap();
            let found = (of_code(traceback, error), is_upstream(traceback, error));
            assert_eq!(found, (origin, upstream), "{traceback}");
        }
    }

    #[test]
    fn a_corrupt_model_is_the_revisions_fault_and_a_small_machine_is_not() {
        assert_eq!(of_saved_model("", "_pickle.UnpicklingError: invalid load key"), Revision);
        assert_eq!(of_saved_model("", "MemoryError"), Unknown);
    }
}
