//! Routes containerd's pulls through the mirror, and back to how they went before.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disk::Disk;
use super::{Fault, hosts};

const FILE: &str = "hosts.toml";
const DEFAULT: &str = "_default";
const OUR_FILE: &str = "# Candor made this file. Delete this line to keep your own edits.\n";
const OUR_FOLDER: &str = "# Candor made this folder. Delete this line to keep your own edits.\n";

/// Which registries should go through the mirror. With none, the node is restored.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Routes {
    /// The folder of containerd's configuration. Nothing outside it is ever changed.
    pub(super) home: PathBuf,
    /// containerd's `config_path`.
    pub(super) folders: Vec<PathBuf>,
    pub(super) registries: Vec<String>,
    pub(super) mirror: String,
}

/// One registry's `hosts.toml`, as it should be.
struct Route {
    file: PathBuf,
    text: String,
    /// The file whose settings it holds, which may be itself.
    origin: PathBuf,
}

impl Routes {
    pub(super) fn withdrawn(&self) -> Self {
        Self { registries: Vec::new(), ..self.clone() }
    }

    /// Makes the node's files agree, and gives those that it changed.
    pub(super) fn enact(&self, disk: &Disk) -> Result<Vec<PathBuf>, Fault> {
        let _claim = disk.claim(&self.home)?;
        // Whatever can refuse comes before the first write.
        let routes = self.registries.iter().map(|registry| self.route(disk, registry));
        let routes = routes.collect::<Result<Vec<_>, _>>()?;
        let mut changed = Vec::new();
        for file in disk.find(&self.home, FILE)? {
            if routes.iter().all(|route| route.file != file) && restore(disk, &file)? {
                changed.push(file);
            }
        }
        for Route { file, text, origin } in routes {
            if disk.read(&file)?.as_ref() != Some(&text) {
                disk.write(&file, &text, &origin)?;
                changed.push(file);
            }
        }
        Ok(changed)
    }

    /// Where the node's own settings send pulls from `registry`, if they say.
    pub(super) fn source(&self, disk: &Disk, registry: &str) -> Result<Option<String>, Fault> {
        let Some(folder) = self.in_effect(disk, registry)? else { return Ok(None) };
        let settings = hosts::parse(&written(disk, &folder)?.unwrap_or_default());
        Ok(hosts::first_source(&settings.map_err(unusable(&folder.join(FILE), registry))?))
    }

    fn route(&self, disk: &Disk, registry: &str) -> Result<Route, Fault> {
        let first = self.folders.first().unwrap_or(&self.home);
        let ours = first.join(registry);
        let found = self.in_effect(disk, registry)?.unwrap_or_else(|| ours.clone());
        let is_in_place = found.parent() == Some(first) && !found.ends_with(DEFAULT);
        let origin = found.join(FILE);
        let unusable = unusable(&origin, registry);
        if is_in_place && (disk.is_link(&found) || disk.is_link(&origin)) {
            return Err(unusable("it is reached through a symbolic link".into()));
        }
        let files = theirs(disk, &found)?;
        let (header, settings) = match (written(disk, &found)?, files) {
            (Some(text), _) if is_in_place => ("", text),
            (Some(text), _) => (OUR_FOLDER, hosts::moved_from(&text, &found).map_err(&unusable)?),
            (None, Some(files)) if is_in_place => (OUR_FILE, hosts::of_certificates(&files)),
            (None, files) => (OUR_FOLDER, hosts::of_certificates(&files.unwrap_or_default())),
        };
        let text = hosts::with_mirror(&settings, &self.mirror).map_err(unusable)?;
        let file = if is_in_place { origin.clone() } else { ours.join(FILE) };
        Ok(Route { file, text: format!("{header}{text}"), origin })
    }

    /// The folder that containerd would take, were it not for those that we made.
    fn in_effect(&self, disk: &Disk, registry: &str) -> Result<Option<PathBuf>, Fault> {
        let escaped = registry.rsplit_once(':').map(|(host, port)| format!("{host}_{port}_"));
        for root in &self.folders {
            for name in escaped.as_deref().into_iter().chain([registry, DEFAULT]) {
                if theirs(disk, &root.join(name))?.is_some() {
                    return Ok(Some(root.join(name)));
                }
            }
        }
        Ok(None)
    }
}

/// The files of a folder, unless it is absent or wholly of our making.
fn theirs(disk: &Disk, folder: &Path) -> Result<Option<Vec<PathBuf>>, Fault> {
    let is_ours = disk.read(&folder.join(FILE))?.is_some_and(|text| text.starts_with(OUR_FOLDER));
    Ok(disk.list(folder)?.filter(|files| !is_ours || files.len() > 1))
}

/// The `hosts.toml` that someone else wrote in a folder. containerd takes an empty one for none.
fn written(disk: &Disk, folder: &Path) -> Result<Option<String>, Fault> {
    let text = disk.read(&folder.join(FILE))?.filter(|text| !text.is_empty() && !is_made(text));
    Ok(text.map(|text| hosts::without_mirror(&text)))
}

fn is_made(text: &str) -> bool {
    text.starts_with(OUR_FILE) || text.starts_with(OUR_FOLDER)
}

/// False if the file held nothing of ours.
fn restore(disk: &Disk, file: &Path) -> Result<bool, Fault> {
    let text = disk.read(file)?.unwrap_or_default();
    let (folder, restored) = (file.parent().unwrap_or(file), hosts::without_mirror(&text));
    match is_made(&text) {
        true if theirs(disk, folder)?.is_none() => disk.remove_folder(folder)?,
        true => disk.remove_file(file)?,
        false if restored != text => disk.write(file, &restored, file)?,
        false => return Ok(false),
    }
    Ok(true)
}

fn unusable(file: &Path, registry: &str) -> impl Fn(String) -> Fault + use<> {
    let (file, registry) = (file.display().to_string(), registry.to_owned());
    move |why| {
        Fault::new(
            format!("the mirror cannot be added to {file}: {why}"),
            format!(
                "change the file, or leave {registry} out by naming the others with --mirror-upstream"
            ),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    const MIRROR: &str = "http://127.0.0.1:1";

    fn routes(registries: &[&str]) -> Routes {
        Routes {
            home: "/c".into(),
            folders: vec!["/c/d".into(), "/docker".into()],
            registries: registries.iter().map(ToString::to_string).collect(),
            mirror: MIRROR.into(),
        }
    }

    fn settings(disk: &Disk, folder: &str) -> String {
        let text = disk.read(&Path::new("/c/d").join(folder).join(FILE)).unwrap().unwrap();
        let text = hosts::parse(&text).unwrap().to_string().replace(MIRROR, "MIRROR");
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with("capab"));
        lines.collect::<Vec<_>>().join(" ").replace('"', "")
    }

    #[test]
    fn whatever_containerd_used_still_follows_the_mirror_and_is_restored() {
        let own = ("/c/d/r:1/hosts.toml", "server = 'http://own'\n");
        let default = ("/c/d/_default/hosts.toml", "[host.z]\nca = 'z.crt'\n[host.a]");
        let certificates =
            ["/c/d/r:1/a.crt", "/c/d/r:1/b.cert", "/c/d/r:1/b.key"].map(|it| (it, ""));
        for (files, folder, expected) in [
            (&[("/c/d/", "")][..], "r:1", "[host.MIRROR]"),
            (&[own, default], "r:1", "server = http://own [host.MIRROR]"),
            (&[own, ("/c/d/r_1_/hosts.toml", "[host.b]")], "r_1_", "[host.MIRROR] [host.b]"),
            (&[default], "r:1", "[host.MIRROR] [host.z] ca = /c/d/_default/z.crt [host.a]"),
            (&[default, ("/c/d/r:1/", "")], "r:1", "[host.MIRROR]"),
            (
                &certificates,
                "r:1",
                "ca = [/c/d/r:1/a.crt] client = [[/c/d/r:1/b.cert, /c/d/r:1/b.key]] [host.MIRROR]",
            ),
            (
                &[("/c/d/", ""), ("/docker/r:1/a.crt", "")],
                "r:1",
                "ca = [/docker/r:1/a.crt] [host.MIRROR]",
            ),
        ] {
            let (_root, disk) = Disk::with(files);
            let (before, routes) = (disk.contents(), routes(&["r:1"]));
            let source = routes.source(&disk, "r:1").unwrap();
            assert_eq!(routes.enact(&disk).unwrap().len(), 1, "{files:?}");
            assert_eq!(settings(&disk, folder), expected);
            assert_eq!(routes.source(&disk, "r:1").unwrap(), source);
            assert_eq!(routes.enact(&disk).unwrap(), [""; 0].map(PathBuf::from), "{files:?}");

            // What SIGKILL can leave.
            disk.put("/c/d/.candor-passing/hosts.toml", "[host.");
            disk.put(&format!("/c/d/{folder}/.candor-passing"), "");
            routes.withdrawn().enact(&disk).unwrap();
            assert_eq!(disk.contents(), before);
        }
    }

    #[test]
    fn later_changes_are_followed_and_kept() {
        let (_root, disk) = Disk::with(&[("/c/d/_default/hosts.toml", "[host.old]")]);
        routes(&["a", "b", "c", "dropped"]).enact(&disk).unwrap();
        disk.put("/c/d/_default/hosts.toml", "[host.new]");
        disk.put("/c/d/b/hosts.toml", "[host.own]");
        disk.put("/c/d/c/ca.crt", "");
        routes(&["a", "b", "c"]).enact(&disk).unwrap();
        assert_eq!(settings(&disk, "a"), "[host.MIRROR] [host.new]");
        assert_eq!(settings(&disk, "b"), "[host.MIRROR] [host.own]");
        assert_eq!(settings(&disk, "c"), "ca = [/c/d/c/ca.crt] [host.MIRROR]");
        assert_eq!(disk.list("/c/d/dropped".as_ref()).unwrap(), None);

        routes(&[]).enact(&disk).unwrap();
        assert_eq!(settings(&disk, "b"), "[host.own]");
        assert_eq!(disk.list("/c/d/c".as_ref()).unwrap().unwrap(), [Path::new("/c/d/c/ca.crt")]);
    }

    #[test]
    fn a_copy_is_as_private_as_its_origin() {
        let (root, disk) = Disk::with(&[("/c/d/_default/hosts.toml", "[header]\nkey = 'k'")]);
        let file = |folder: &str| root.path().join("c/d").join(folder).join(FILE);
        std::fs::set_permissions(file(DEFAULT), PermissionsExt::from_mode(0o600)).unwrap();
        let folder = |name: &str| file(name).with_file_name("");
        std::fs::set_permissions(folder(DEFAULT), PermissionsExt::from_mode(0o700)).unwrap();
        routes(&["a"]).enact(&disk).unwrap();
        let mode = |path: PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!([file("a"), folder("a")].map(mode), [0o600, 0o700]);
    }

    #[test]
    fn hosts_behind_a_link_that_only_the_node_can_follow_are_not_hidden() {
        for link in ["c/d/_default", "c/d/_default/hosts.toml", "docker"] {
            let (root, disk) = Disk::with(&[("/c/d/", "")]);
            let path = root.path().join(link);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            symlink("/only/on/the/node", path).unwrap();
            let fault = routes(&["a"]).enact(&disk).unwrap_err();
            assert!(fault.summary.starts_with(&format!("/{link} is a symbolic link")), "{fault}");
            assert_eq!(disk.list("/c/d/a".as_ref()).unwrap(), None);
        }
    }

    #[test]
    fn one_unusable_file_stops_every_change() {
        let (root, disk) = Disk::with(&[("/c/d/broken/hosts.toml", "[host"), ("/c/d/real/", "")]);
        symlink("real", root.path().join("c/d/linked")).unwrap();
        let before = disk.contents();
        for (registry, why) in [("broken", "not TOML"), ("linked", "symbolic link")] {
            let fault = routes(&["fine", registry]).enact(&disk).unwrap_err().to_string();
            assert!(
                fault.contains(why) && fault.contains(&format!("{registry}/{FILE}")),
                "{fault}"
            );
            assert_eq!(disk.contents(), before);
        }
    }
}
