//! Finds out from containerd's configuration where it looks for each registry's hosts.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::disk::Disk;
use super::{Fault, hosts};

const PLUGIN_OF_1: &str = "io.containerd.grpc.v1.cri";
const PLUGIN_OF_2: &str = "io.containerd.cri.v1.images";

/// The folders of `config_path`. The first is within the folder of `file`, where we may write.
pub(super) fn hosts_folders(disk: &Disk, file: &Path) -> Result<Vec<PathBuf>, Fault> {
    let configs = with_imports(disk, file)?;
    let home = file.parent().unwrap_or(file);
    let is_of_2 = configs.iter().any(|it| it.get("version").and_then(Value::as_integer) > Some(2));
    let plugin = if is_of_2 { PLUGIN_OF_2 } else { PLUGIN_OF_1 };
    let unused = |why: String| {
        let fix = format!(
            "in {}, set config_path = \"{}\" under [plugins.\"{plugin}\".registry], move any registry.mirrors into that folder, and restart containerd",
            file.display(),
            home.join("certs.d").display()
        );
        Fault::new(format!("containerd would not use the mirror, as {why}"), fix)
    };
    if configs.is_empty() {
        let mut fault = unused(format!("{} does not exist", file.display()));
        fault.fix += "; or name its real configuration with --containerd-config";
        return Err(fault);
    }
    // Version 1 of the format calls the plugin `cri`.
    let setting = |path: &[&str]| {
        let plugins = configs.iter().rev().filter_map(|config| config.get("plugins"));
        plugins
            .flat_map(|plugins| [plugin, PLUGIN_OF_1, "cri"].map(|name| plugins.get(name)))
            .find_map(|plugin| path.iter().try_fold(plugin?, |table, key| table.get(key)))
    };
    let listed = setting(&["registry", "config_path"]).and_then(Value::as_str).unwrap_or_default();
    let folders: Vec<_> =
        listed.split(':').filter(|it| !it.is_empty()).map(PathBuf::from).collect();
    match folders.as_slice() {
        [] => Err(unused(format!("{} sets no config_path", file.display()))),
        [first, ..] if !first.starts_with(home) => {
            Err(unused(format!("its config_path, {listed}, is outside {}", home.display())))
        }
        [_, _, ..] if is_of_2 && !pulls_by_itself(setting) => Err(unused(format!(
            "its config_path, {listed}, is a list, which its transfer service reads as one path"
        ))),
        _ => Ok(folders),
    }
}

/// From 2.1, containerd leaves pulls to its transfer service unless a setting rules that out.
fn pulls_by_itself<'a>(setting: impl Fn(&[&str]) -> Option<&'a Value>) -> bool {
    let usual: [(_, Value); 5] = [
        ("use_local_image_pull", false.into()),
        ("discard_unpacked_layers", false.into()),
        ("disable_snapshot_annotations", true.into()),
        ("image_pull_with_sync_fs", false.into()),
        ("max_concurrent_downloads", 3.into()),
    ];
    usual.iter().any(|(key, usual)| setting(&[key]).is_some_and(|value| value != usual))
}

/// The file and what it imports, in the order in which containerd merges them.
fn with_imports(disk: &Disk, file: &Path) -> Result<Vec<Table>, Fault> {
    let (mut pending, mut seen) = (VecDeque::from([file.to_owned()]), Vec::new());
    let mut configs = Vec::new();
    while let Some(file) = pending.pop_front() {
        let identity = disk.identity(&file);
        if seen.contains(&identity) {
            continue;
        }
        seen.push(identity);
        let Some(text) = disk.read(&file)? else { continue };
        let config = hosts::parse(&text).map_err(|why| {
            Fault::new(format!("cannot read {}: {why}", file.display()), "repair the file")
        })?;
        let imports = config.get("imports").and_then(Value::as_array).into_iter().flatten();
        for import in imports.filter_map(Value::as_str) {
            pending.extend(matching(disk, &file.with_file_name("").join(import))?);
        }
        configs.push(config);
    }
    Ok(configs)
}

/// Expands a `*` in the last part of a path.
fn matching(disk: &Disk, pattern: &Path) -> Result<Vec<PathBuf>, Fault> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let wanted = name(pattern);
    let Some((start, end)) = wanted.split_once('*') else { return Ok(vec![pattern.to_owned()]) };
    let mut files = disk.list(&pattern.with_file_name(""))?.unwrap_or_default();
    files.retain(|file| name(file).strip_prefix(start).is_some_and(|rest| rest.ends_with(end)));
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folders_are_found_or_the_fix_is_given() {
        let set = |plugin: &str, path: &str| {
            format!("[plugins.'{plugin}'.registry]\r\nconfig_path = '{path}'\r\n")
        };
        let of_2 = |path: &str| format!("version = 3\n{}", set(PLUGIN_OF_2, path));
        let local = format!("[plugins.'{PLUGIN_OF_2}']\ndiscard_unpacked_layers = true");
        for (config, expected) in [
            (set(PLUGIN_OF_1, "/c/d"), Ok("/c/d")),
            (set("cri", "/c/d:/e"), Ok("/c/d /e")),
            (of_2("/c/d"), Ok("/c/d")),
            (of_2("/c/d:/e") + &local, Ok("/c/d /e")),
            (format!("imports = ['more/*.toml']\n{}", set(PLUGIN_OF_1, "")), Ok("/c/imported")),
            ("version = 2".into(), Err("\"/c/certs.d\" under [plugins.\"io.containerd.grpc.v1")),
            (of_2(""), Err(PLUGIN_OF_2)),
            (of_2("/c/d:/e"), Err("is a list")),
            (of_2("/e"), Err("outside /c")),
            ("version = ".into(), Err("line 1 is not TOML")),
        ] {
            let circle =
                format!("imports = ['../config.toml']\n{}", set(PLUGIN_OF_1, "/c/imported"));
            let (_root, disk) = Disk::with(&[
                ("/c/config.toml", &config),
                ("/c/more/a.toml", &circle),
                ("/c/more/b.toml.old", "not TOML"),
            ]);
            match (hosts_folders(&disk, Path::new("/c/config.toml")), expected) {
                (Ok(found), Ok(all)) => {
                    assert_eq!(found, Vec::from_iter(all.split(' ').map(Path::new)))
                }
                (Err(fault), Err(part)) => assert!(fault.to_string().contains(part), "{fault}"),
                (found, _) => panic!("{config}: {found:?}"),
            }
        }
        let fault = hosts_folders(&Disk::with(&[]).1, Path::new("/c/config.toml")).unwrap_err();
        assert!(fault.fix.contains("--containerd-config"), "{fault}");
    }
}
