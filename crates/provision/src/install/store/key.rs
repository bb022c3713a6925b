//! Names an entry for other pods, which need more to be alike than one machine's cache does.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use candor_api::Language;
use tokio::process::Command;

use super::Trouble;
use crate::cache::Key;
use crate::diagnosis::Installer;
use crate::install::Job;
use crate::{Interpreter, blocking};

/// Changes when an older Candor could not use what a newer one packs, or the reverse.
const FORMAT: &str = "tar 1";
/// What the system's package manager has installed, against which a package may have been built.
const SYSTEM_FILES: &[&str] = &[
    "/etc/os-release",
    "/var/lib/dpkg/status",
    "/lib/apk/db/installed",
    "/var/lib/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
];
/// A program's headers and build id are at its start, and reading all of Node would slow each pod.
const SAMPLE_BYTES: u64 = 2 << 20;

/// `entry`'s path holds the local key. It also counts itself, as installers write it into scripts.
pub(super) async fn of(
    interpreter: &Interpreter,
    image: &str,
    entry: &Path,
    configuration: &[String],
) -> Result<String, Trouble> {
    let mut key = Key::default();
    key.add(FORMAT).add(std::env::consts::ARCH).add(image);
    key.add(entry.as_os_str().as_encoded_bytes());
    configuration.iter().for_each(|text| _ = key.add(text));

    // A tag may stand for one image on this node and for another on the next.
    let unknown =
        |error| Trouble::Pod(format!("cannot tell what {interpreter} is made of: {error}"));
    let mut files = loaded_by(interpreter).await.map_err(unknown)?;
    files.extend(SYSTEM_FILES.iter().map(PathBuf::from));
    let sampled = move || files.iter().try_for_each(|file| sample(file, &mut key)).map(|()| key);
    Ok(blocking(sampled).await.map_err(unknown)?.finish())
}

/// The interpreter's own program, its C library, and every other library that it starts with.
async fn loaded_by(interpreter: &Interpreter) -> io::Result<BTreeSet<PathBuf>> {
    let mut command = Command::new(interpreter.path());
    match interpreter.language() {
        Language::Python => {
            command.args(["-I", "-S", "-c", "print(open('/proc/self/maps').read())"])
        }
        Language::Node => command
            .args(["-p", "require('fs').readFileSync('/proc/self/maps', 'utf8')"])
            .env_remove("NODE_OPTIONS"),
    };
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await?;
    let files = executable_files(&String::from_utf8_lossy(&output.stdout));
    if files.is_empty() {
        return Err(io::Error::other(format!("it showed no /proc/self/maps ({})", output.status)));
    }
    Ok(files)
}

fn executable_files(maps: &str) -> BTreeSet<PathBuf> {
    let is_code = |line: &&str| line.split(' ').nth(1).is_some_and(|rights| rights.contains('x'));
    maps.lines().filter(is_code).filter_map(|line| Some(line[line.find('/')?..].into())).collect()
}

fn sample(path: &Path, key: &mut Key) -> io::Result<()> {
    let file = match File::open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            return Ok(());
        }
        file => file?,
    };
    let (size, mut start) = (file.metadata()?.len(), Vec::new());
    file.take(SAMPLE_BYTES).read_to_end(&mut start)?;
    key.add(path.as_os_str().as_encoded_bytes()).add(size.to_le_bytes()).add(start);
    Ok(())
}

/// The text of each file in which the installer looks for settings. A pod may mount any of them.
pub(super) async fn configuration(job: &Job<'_>, installer: Installer) -> Vec<String> {
    let named = |name: &str| {
        let variable = job.variable(name).or_else(|| job.variable(&name.to_ascii_lowercase()));
        variable.map(PathBuf::from)
    };
    let below = |name: &str, file: &str| Some(named(name)?.join(file));
    let beside = |file: &str| Some(job.interpreter.path().ancestors().nth(2)?.join(file));
    let files = match installer {
        Installer::Pip => vec![
            Some("/etc/pip.conf".into()),
            Some("/etc/xdg/pip/pip.conf".into()),
            beside("pip.conf"),
            below("HOME", ".pip/pip.conf"),
            below("HOME", ".config/pip/pip.conf"),
            below("XDG_CONFIG_HOME", "pip/pip.conf"),
            named("PIP_CONFIG_FILE"),
        ],
        Installer::Npm => vec![
            beside("etc/npmrc"),
            below("HOME", ".npmrc"),
            named("NPM_CONFIG_GLOBALCONFIG"),
            named("NPM_CONFIG_USERCONFIG"),
        ],
    };
    // What we cannot read, the installer cannot either.
    let text = |file: Option<PathBuf>| {
        let bytes = file.and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    blocking(move || files.into_iter().map(text).collect()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rebuilt_library_under_the_same_name_changes_the_key() {
        let library = tempfile::NamedTempFile::new().unwrap();
        let key = |content: &str| {
            std::fs::write(&library, content).unwrap();
            let mut key = Key::default();
            sample(library.path(), &mut key).unwrap();
            key.finish()
        };
        assert_eq!(key("glibc 2.36"), key("glibc 2.36"));
        assert_ne!(key("glibc 2.36"), key("glibc 2.41"));
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn each_interpreter_shows_itself_and_its_c_library() {
        for runtime in ["python", "nodejs"] {
            let interpreter = Interpreter::find(&runtime.parse().unwrap(), &drop).await.unwrap();
            let files = loaded_by(&interpreter).await.unwrap();
            assert!(files.contains(&interpreter.path().canonicalize().unwrap()), "{files:?}");
            let is_libc = |file: &PathBuf| {
                ["/libc.", "/libc-", "/ld-musl"]
                    .iter()
                    .any(|name| file.to_str().unwrap().contains(name))
            };
            assert!(files.iter().any(is_libc), "{files:?}");
        }
    }
}
