//! Lists the files of each language's worker for `src/launcher.rs` to embed.
//!
//! Handlers expect the real Express, Bottle and prometheus_client, and a function without
//! dependencies must start with no index in reach. So the pinned releases are fetched here, and
//! lie under `packages/` beside the worker, with their licences.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BUNDLE_ENTRY: &str = "bundle.cjs";

fn main() {
    println!("cargo::rerun-if-changed=workers");
    if let Err(error) = embed_workers() {
        for line in format!("cannot embed the language workers: {error}").lines() {
            println!("cargo::error={line}");
        }
    }
}

fn embed_workers() -> Result<()> {
    let workers = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("workers");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let (python, wheels) = (workers.join("python"), out.join("python"));
    fetch(&python, &["requirements.txt"], &wheels, download_wheels)?;
    fs::write(out.join("python.rs"), table(&python, "py", &wheels)?)?;

    let (node, modules) = (workers.join("node"), out.join("node"));
    fetch(&node, &["package.json", "package-lock.json", BUNDLE_ENTRY], &modules, bundle_modules)?;
    Ok(fs::write(out.join("node.rs"), table(&node, "cjs", &modules)?)?)
}

/// Runs `install` in `folder` on copies of the `pins`, unless it has succeeded on the same ones.
fn fetch(
    source: &Path,
    pins: &[&str],
    folder: &Path,
    install: fn(&Path) -> Result<()>,
) -> Result<()> {
    let done = folder.join("done");
    let is_current =
        |pin: &&str| fs::read(source.join(pin)).ok() == fs::read(folder.join(pin)).ok();
    if done.exists() && pins.iter().all(is_current) {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder.join("packages"))?;
    for pin in pins {
        fs::copy(source.join(pin), folder.join(pin))?;
    }
    install(folder)?;
    Ok(fs::write(done, "")?)
}

/// Python imports from a wheel as it is, and each holds its own licence.
fn download_wheels(folder: &Path) -> Result<()> {
    let pinned = "--require-hashes --no-deps --only-binary :all: --requirement requirements.txt";
    run(folder, &format!("python3 -m pip download --dest packages {pinned}"))
}

/// One file is written and loaded much sooner than the hundreds that npm installs.
fn bundle_modules(folder: &Path) -> Result<()> {
    let options = "--bundle --platform=node --target=node18 --outfile=packages/express.cjs";
    run(folder, "npm ci --include=dev --ignore-scripts --no-audit --no-fund")?;
    run(folder, &format!("npm exec --no -- esbuild {BUNDLE_ENTRY} {options}"))?;
    run(folder, "npm prune --omit=dev --ignore-scripts --no-audit --no-fund")?;

    let (modules, mut licences) = (folder.join("node_modules"), String::new());
    let files = files_under(&modules)?;
    for package in files.iter().filter(|file| file.ends_with("package.json")) {
        let beside = |prefix: &str| {
            files.iter().filter(|file| file.parent() == package.parent()).find(|file| {
                file.file_name().is_some_and(|name| {
                    name.to_string_lossy().to_ascii_lowercase().starts_with(prefix)
                })
            })
        };
        // A few packages give their licence at the end of their README.
        if let Some(licence) = beside("licen").or_else(|| beside("readme")) {
            let name = licence.strip_prefix(&modules)?.display();
            writeln!(licences, "==== {name}\n\n{}", fs::read_to_string(licence)?)?;
        }
    }
    Ok(fs::write(folder.join("packages/LICENSES.txt"), licences)?)
}

fn run(folder: &Path, line: &str) -> Result<()> {
    let mut words = line.split(' ');
    let program = words.next().unwrap_or_default();
    let output =
        Command::new(program).args(words).current_dir(folder).output().map_err(|error| {
            format!(
                "cannot run {program}: {error}; the build needs Python with pip, and Node with npm"
            )
        })?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(format!(
        "`{line}` ended with {}; check that it reaches its registry:\n{said}",
        output.status
    )
    .into())
}

/// A Rust expression: the path and bytes of each source file, and of each fetched package.
fn table(source: &Path, extension: &str, fetched: &Path) -> Result<String> {
    let is_code = |file: &PathBuf| {
        file.extension().is_some_and(|own| own == extension)
            && !file.ends_with(BUNDLE_ENTRY)
            && !file.strip_prefix(source).is_ok_and(|path| path.starts_with("node_modules"))
    };
    let code = files_under(source)?.into_iter().filter(is_code).map(|file| (source, file));
    let packages = files_under(&fetched.join("packages"))?.into_iter().map(|file| (fetched, file));
    let mut rows = String::new();
    for (root, file) in code.chain(packages) {
        writeln!(rows, "({:?}, include_bytes!({file:?})),", file.strip_prefix(root)?)?;
    }
    Ok(format!("&[\n{rows}]"))
}

/// Sorted, so that two builds give the same binary.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => files.extend(files_under(&entry.path())?),
            false => files.push(entry.path()),
        }
    }
    files.sort();
    Ok(files)
}
