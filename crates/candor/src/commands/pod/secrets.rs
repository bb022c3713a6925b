//! The values that this container may have been given by a Secret.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use candor_why::Secrets;

/// What Kubernetes, the image or the operator sets, by the start of its name.
const SETTINGS: &[&str] = &[
    "CANDOR_",
    "FUNC_",
    "HOSTNAME",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "KUBELESS_",
    "LANG",
    "MLSERVER_",
    "MOD_NAME",
    "MODEL_NAME",
    "NO_PROXY",
    "NODE_ENV",
    "NODE_VERSION",
    "NPM_REGISTRY",
    "PIP_",
    "POD_NAME",
    "PREDICTIVE_UNIT_",
    "PREDICTOR_",
    "PYTHON",
    "SELDON_",
    "SERVICE_TYPE",
];
/// The most that a Secret holds.
const LARGEST: u64 = 1 << 20;

/// A container cannot tell which of its variables came from a Secret, so all of the user's count.
pub(super) fn of_this_container() -> Secrets {
    collect(is_setting)
}

/// For text that reaches an Event with no second look by the operator, which knows the Secrets.
pub(super) fn of_this_function() -> Secrets {
    collect(is_function_setting)
}

fn collect(is_setting: fn(&str, &str) -> bool) -> Secrets {
    let (mut secrets, mut public) = (Secrets::default(), vec!["candor".to_owned()]);
    for (name, value) in env::vars_os() {
        let (name, text) = (name.to_string_lossy(), value.to_string_lossy());
        if is_setting(&name, &text) {
            secrets.add_credentials_in(&text);
            public.push(text.into_owned());
        } else {
            secrets.add(value.as_encoded_bytes());
        }
    }
    // Where there is no such file there are no volumes, and a file that we may not read is one
    // that the workload could not read either.
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mut paths: Vec<_> = secret_volumes(&mounts).collect();
    while let Some(path) = paths.pop() {
        let Ok(metadata) = fs::metadata(&path) else { continue };
        if metadata.is_dir() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            // The kubelet keeps the files in `..data`, and links to each by its name.
            let named = entries.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b".."));
            paths.extend(named.map(|entry| entry.path()));
        } else if metadata.is_file() && metadata.len() <= LARGEST && !path.ends_with("namespace") {
            secrets.add(&fs::read(&path).unwrap_or_default());
        }
    }
    secrets.without(public.iter().map(String::as_str))
}

fn is_setting(name: &str, value: &str) -> bool {
    let is_service_link =
        ["_SERVICE_HOST", "_SERVICE_PORT", "_TCP_"].iter().any(|it| name.contains(it));
    let is_path = value.starts_with('/') && Path::new(value).exists();
    let upper = name.to_ascii_uppercase();
    let is_ours = SETTINGS.iter().any(|start| upper.starts_with(start));
    is_path || ((is_ours || is_service_link) && !candor_why::suggests_credential(name))
}

/// Whole names only, as a user's own may begin like a setting's.
fn is_function_setting(name: &str, value: &str) -> bool {
    const NAMES: &str = "FUNC_HANDLER FUNC_MEMORY_LIMIT FUNC_PORT FUNC_RUNTIME FUNC_TIMEOUT HOME \
        HOSTNAME KUBELESS_INSTALL_VOLUME LANG MOD_NAME NODE_ENV NODE_VERSION PWD PYTHON_VERSION";
    let is_address = value.parse::<IpAddr>().is_ok() || value.parse::<u16>().is_ok();
    let is_service_link = (name.contains("_SERVICE_") || name.contains("_TCP_")) && is_address;
    let is_known = name.starts_with("CANDOR_") || NAMES.split(' ').any(|known| known == name);
    (is_known || is_service_link) && is_setting(name, value)
}

/// The kubelet mounts Secrets, unlike ConfigMaps, from memory and read-only.
fn secret_volumes(mounts: &str) -> impl Iterator<Item = PathBuf> {
    mounts.lines().filter_map(|line| {
        let [_, path, "tmpfs", options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let path = PathBuf::from(path.replace("\\040", " "));
        let is_the_systems = ["/proc", "/sys", "/dev"].iter().any(|it| path.starts_with(it));
        (options.split(',').any(|it| it == "ro") && !is_the_systems).then_some(path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_read_only_volumes_in_memory_are_read() {
        let mounts = "tmpfs /etc/db\\040login tmpfs ro,relatime 0 0\n/dev/vda /etc/config ext4 ro 0 0\n\
                      tmpfs /scratch tmpfs rw 0 0\ntmpfs /proc/acpi tmpfs ro 0 0\n";
        assert_eq!(Vec::from_iter(secret_volumes(mounts)), [Path::new("/etc/db login")]);
    }

    #[test]
    fn a_function_trusts_no_name_that_only_looks_like_a_setting() {
        for (name, value, expected) in [
            ("LANGFUSE_HOST", "a.example", false),
            ("FUNC_DSN", "x", false),
            ("DB_SERVICE_HOST", "db.example", false),
            ("DB_SERVICE_HOST", "10.0.0.1", true),
            ("HOSTNAME", "app-1", true),
            ("KUBELESS_INSTALL_VOLUME", "/kubeless", true),
        ] {
            assert_eq!(is_function_setting(name, value), expected, "{name}");
        }
    }

    #[test]
    fn a_variable_is_a_secret_unless_it_is_known_not_to_be() {
        for (name, value, expected) in [
            ("PORT_NO", "4711", false),
            ("WEBHOOK", "/T000/B000/XXXX", false),
            ("SELDON_API_TOKEN", "x", false),
            ("FUNC_HANDLER", "main", true),
            ("DB_SERVICE_PORT", "5432", true),
            ("HOME", "/", true),
        ] {
            assert_eq!(is_setting(name, value), expected, "{name}");
        }
    }
}
