//! Reads as much of pip's requirements format as tells which files an install depends on.

pub(super) const FILE: &str = "requirements.txt";

const ARCHIVES: &[&str] = &[".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"];
const INDEX_OPTIONS: &[&str] = &["-i", "--index-url", "--extra-index-url", "--trusted-host"];

/// One thing that a requirements file says.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Item {
    /// Another requirements or constraints file, relative to this one.
    Include(String),
    /// A folder of packages, relative to this file or to the code.
    Links(String),
    /// A package on disk, relative to the code.
    Local(String),
    /// An option that chooses the index.
    Index,
    /// Anything else.
    Other,
}

pub(super) fn parse(text: &str) -> Vec<Item> {
    let text = text.replace("\r\n", "\n");
    let lines: Vec<_> = text.lines().map(without_comment).collect();
    let joined = lines.join("\n").replace("\\\n", "");
    joined.lines().map(str::trim).filter(|line| !line.is_empty()).map(item).collect()
}

fn without_comment(line: &str) -> &str {
    let mut starts = line.match_indices('#').map(|(at, _)| &line[..at]);
    starts.find(|before| before.is_empty() || before.ends_with(char::is_whitespace)).unwrap_or(line)
}

fn item(line: &str) -> Item {
    let option = |names: &[&str]| names.iter().find_map(|name| value(line, name));
    if let Some(file) = option(&["-r", "--requirement", "-c", "--constraint"]) {
        return path(file).map_or(Item::Other, Item::Include);
    }
    if let Some(folder) = option(&["-f", "--find-links"]) {
        return path(folder).map_or(Item::Other, Item::Links);
    }
    if option(INDEX_OPTIONS).is_some() {
        return Item::Index;
    }
    let editable = option(&["-e", "--editable"]);
    let target = editable.unwrap_or(line);
    let target = target.find("file:").map_or(target, |at| &target[at..]);
    // Markers, extras, fragments and per-line options follow the path.
    let target = target.split([';', '[', '#']).next().unwrap_or(target);
    let target = target.split(" --").next().unwrap_or(target).trim();
    let is_path = editable.is_some()
        || target.starts_with('.')
        || target.starts_with("file:")
        || target.contains('/')
        || ARCHIVES.iter().any(|suffix| target.ends_with(suffix));
    path(target).filter(|_| is_path).map_or(Item::Other, Item::Local)
}

fn value<'a>(line: &'a str, option: &str) -> Option<&'a str> {
    Some(line.strip_prefix(option)?.trim_start_matches('=').trim().trim_matches(['"', '\'']))
}

/// The path that a location names, unless it is remote.
fn path(location: &str) -> Option<String> {
    match location.strip_prefix("file:") {
        Some(path) => Some(path.trim_start_matches("//localhost").replace("%20", " ")),
        None => (!location.contains("://") && !location.is_empty()).then(|| location.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items() {
        for (text, item) in [
            ("six==1.16.0 # see docs/a.md\r\n", Item::Other),
            ("a @ git+https://git.example/a.git", Item::Other),
            ("-r \\\r\n  base.txt", Item::Include("base.txt".into())),
            ("--constraint='my pins.txt'", Item::Include("my pins.txt".into())),
            ("-f wheels", Item::Links("wheels".into())),
            ("-e .[fast]", Item::Local(".".into())),
            ("a-1-py3-none-any.whl --hash=sha256:0", Item::Local("a-1-py3-none-any.whl".into())),
            ("a[b] @ file:lib/a ; os_name == 'posix'", Item::Local("lib/a".into())),
            ("-i https://index.example", Item::Index),
        ] {
            assert_eq!(parse(text), [item], "{text}");
        }
        assert_eq!(parse("# nothing\n\n  # yet"), []);
    }
}
