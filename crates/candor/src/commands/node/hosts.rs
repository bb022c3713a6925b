//! The text of containerd's `hosts.toml`.
//!
//! The mirror goes in as one marked block, and every other byte stays. So the file itself records
//! how to restore it, and there is no backup that a crash could leave behind or out of date.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use http::Uri;
use toml::{Table, Value};

const BEGIN: &str = "# BEGIN candor mirror";
const END: &str = "# END candor mirror";

pub(super) fn parse(text: &str) -> Result<Table, String> {
    // The error's own text quotes the line, which may hold a password.
    text.trim_start_matches('\u{feff}').parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        format!("line {line} is not TOML: {}", error.message())
    })
}

/// Makes `url` the first host that containerd tries, unless the file lists it already.
pub(super) fn with_mirror(text: &str, url: &str) -> Result<String, String> {
    if parse(text)?.get("host").is_some_and(|hosts| hosts.get(url).is_some()) {
        return Ok(text.to_owned());
    }
    let block = format!(
        "{BEGIN}: `candor uninstall` removes these lines\n\
         [host.\"{url}\"]\ncapabilities = [\"pull\", \"resolve\"]\n{END}"
    );
    let edited = match first_table(text) {
        Some(at) => format!("{}{block}\n{}", &text[..at], &text[at..]),
        None if text.is_empty() || text.ends_with('\n') => format!("{text}{block}\n"),
        None => format!("{text}\n{block}"),
    };
    parse(&edited).map_err(|_| "its hosts are not written as [host.\"URL\"] tables")?;
    Ok(edited)
}

pub(super) fn without_mirror(text: &str) -> String {
    let Some((before, rest)) = text.split_once(BEGIN) else { return text.to_owned() };
    match rest.split_once(END).map(|(_, after)| after.split_once('\n')) {
        Some(Some((_, after))) => format!("{before}{after}"),
        Some(None) => before.strip_suffix('\n').unwrap_or(before).to_owned(),
        None => text.to_owned(),
    }
}

/// Keys above it, such as `server`, would join any table that was put before them.
fn first_table(text: &str) -> Option<usize> {
    let mut at = text.len() - text.trim_start_matches('\u{feff}').len();
    for line in text[at..].split_inclusive('\n') {
        // A line within an array or a string can start alike.
        if line.trim_start().starts_with('[') && parse(&text[..at]).is_ok() {
            return Some(at);
        }
        at += line.len();
    }
    None
}

/// The same settings, for a file that is not in `folder`.
pub(super) fn moved_from(text: &str, folder: &Path) -> Result<String, String> {
    fn anchor(paths: &mut Value, folder: &Path) {
        match paths {
            Value::String(path) if !path.is_empty() => {
                *path = folder.join(&*path).display().to_string();
            }
            Value::Array(paths) => paths.iter_mut().for_each(|paths| anchor(paths, folder)),
            _ => {}
        }
    }
    let anchor_all = |table: &mut Table| {
        let files = table.iter_mut().filter(|(key, _)| matches!(key.as_str(), "ca" | "client"));
        files.for_each(|(_, paths)| anchor(paths, folder));
    };
    let mut root = parse(text)?;
    anchor_all(&mut root);
    if let Some(Value::Table(hosts)) = root.get_mut("host") {
        hosts.iter_mut().filter_map(|(_, host)| host.as_table_mut()).for_each(anchor_all);
    }
    Ok(root.to_string())
}

/// What containerd infers from a folder's files, as long as the folder has no `hosts.toml`.
pub(super) fn of_certificates(files: &[PathBuf]) -> String {
    let text = |path: &PathBuf| Value::from(path.display().to_string());
    let ending = |end: &'static str| {
        files.iter().filter(move |file| file.extension().is_some_and(|it| it == end))
    };
    let pair = |certificate: &PathBuf| {
        let key = certificate.with_extension("key");
        match files.contains(&key) {
            true => Value::Array(vec![text(certificate), text(&key)]),
            false => text(certificate),
        }
    };
    let lists: [(_, Vec<_>); 2] =
        [("ca", ending("crt").map(text).collect()), ("client", ending("cert").map(pair).collect())];
    let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
    lists.map(|(key, list)| (key.to_owned(), Value::Array(list))).collect::<Table>().to_string()
}

/// Where containerd would look a tag up first, leaving out mirrors on the node itself.
pub(super) fn first_source(settings: &Table) -> Option<String> {
    let hosts = settings.get("host").and_then(Value::as_table).into_iter().flatten();
    let resolves = |host: &Value| match host.get("capabilities").and_then(Value::as_array) {
        Some(listed) if !listed.is_empty() => {
            listed.iter().filter_map(Value::as_str).any(|it| it.eq_ignore_ascii_case("resolve"))
        }
        _ => true,
    };
    let hosts = hosts.filter(|(_, host)| resolves(host)).map(|(url, _)| with_scheme(url));
    let server = settings.get("server").and_then(Value::as_str).filter(|url| !url.is_empty());
    let first = hosts.filter(|url| !is_loopback(url)).chain(server.map(with_scheme)).next()?;
    Some(first.trim_end_matches('/').trim_end_matches("/v2").to_owned())
}

fn with_scheme(url: &str) -> String {
    if url.contains("://") { url.to_owned() } else { format!("https://{url}") }
}

fn is_loopback(url: &str) -> bool {
    let url = url.parse::<Uri>().ok();
    let host = url.as_ref().and_then(Uri::host).unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIRROR: &str = "http://127.0.0.1:5050";

    fn hosts(settings: &Table) -> Vec<&str> {
        let hosts = settings.get("host").and_then(Value::as_table).into_iter().flatten();
        hosts.map(|(url, _)| url.as_str()).collect()
    }

    #[test]
    fn the_mirror_goes_first_changes_nothing_else_and_leaves_no_trace() {
        for text in [
            "",
            "# nothing yet",
            "server = \"https://a\"",
            "server = \"https://a\"\n",
            "server = 'https://a'\n\n# why\n[host.\"https://z\"]\n  ca = 'z.pem'\n[host.\"https://b\"]",
            "\u{feff}[host.\"https://z\"]\r\nskip_verify = true\r\n",
            "client = [\n  ['a.cert', 'a.key'],\n]\n[header]\nx = 'y'\n[host]\n[host.'https://z']\n",
        ] {
            let edited = with_mirror(text, MIRROR).unwrap();
            let (mut before, mut after) = (parse(text).unwrap(), parse(&edited).unwrap());
            assert_eq!(hosts(&after), [vec![MIRROR], hosts(&before)].concat(), "{edited}");
            after["host"].as_table_mut().unwrap().remove(MIRROR);
            before.entry("host").or_insert(Table::new().into());
            assert_eq!(after, before);
            assert_eq!(with_mirror(&edited, MIRROR).unwrap(), edited);
            assert_eq!(without_mirror(&edited), text);
        }
    }

    #[test]
    fn what_was_edited_meanwhile_stays() {
        let edited = with_mirror("server = 'a'\n", MIRROR).unwrap() + "[host.'b']\n";
        assert_eq!(without_mirror(&edited.replace('\n', "\r\n")), "server = 'a'\r\n[host.'b']\r\n");
    }

    #[test]
    fn a_file_that_cannot_take_the_mirror_is_refused_without_quoting_it() {
        let error = with_mirror("[header]\nauthorization = Basic hunter2", MIRROR).unwrap_err();
        assert!(error.starts_with("line 2 ") && !error.contains("hunter2"), "{error}");
        assert!(with_mirror("host = {}", MIRROR).unwrap_err().contains("tables"));
    }

    #[test]
    fn moved_settings_keep_their_order_and_their_files() {
        let text =
            "ca = 'a.crt'\n[host.z]\nclient = [['c', '/k']]\n[host.m]\n[host.b.header]\nca = 'x'";
        let moved = moved_from(text, Path::new("/d")).unwrap();
        let expected = text.replace("'a.crt'", "'/d/a.crt'").replace("'c'", "'/d/c'");
        assert_eq!(parse(&moved), parse(&expected));
        assert_eq!(hosts(&parse(&moved).unwrap()), ["z", "m", "b"]);
    }

    #[test]
    fn the_source_is_the_first_host_that_may_resolve_tags() {
        for (text, source) in [
            ("", None),
            ("server = 'a.example'", Some("https://a.example")),
            ("server = 'http://a'\n[host.'http://z/v2/']\n[host.'http://b']", Some("http://z")),
            ("server = 'http://a'\n[host.'http://z']\ncapabilities = ['pull']", Some("http://a")),
            ("[host.'http://[::1]:1']\n[host.'localhost:1']\n[host.b]", Some("https://b")),
        ] {
            assert_eq!(first_source(&parse(text).unwrap()).as_deref(), source, "{text}");
        }
    }
}
