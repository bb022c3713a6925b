//! The flags of `function deploy` and `function update`, as edits to a Function.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use candor_api::{checksum, quoted};
use serde_json::{Value, json};

use super::{field, read_file, read_text, remove_from_spec, set};
use crate::failure::Failure;
use crate::output;

const POD: [&str; 5] = ["spec", "deployment", "spec", "template", "spec"];
const TAR_SUFFIXES: [&str; 9] =
    [".tar.gz", ".tgz", ".taz", ".tar.bz2", ".tbz", ".tbz2", ".tb2", ".tar.xz", ".txz"];

#[derive(clap::Args)]
pub(super) struct Flags {
    /// Such as python3.12 or nodejs22
    #[arg(short, long)]
    runtime: Option<String>,

    /// What to call
    #[arg(long, value_name = "MODULE.FUNCTION")]
    handler: Option<String>,

    /// The code: a source file, a zip or a compressed tar, here or at a URL that pods can reach
    #[arg(short, long, value_name = "FILE|URL")]
    from_file: Option<String>,

    /// A requirements.txt or package.json
    #[arg(short, long, value_name = "FILE")]
    dependencies: Option<PathBuf>,

    /// Labels, separated by commas; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pairs)]
    label: Vec<Pairs>,

    /// Environment variables, separated by commas; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pairs)]
    env: Vec<Pairs>,

    /// Secrets to mount, each at /NAME
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = crate::cluster::parse_name)]
    secrets: Vec<String>,

    /// Labels that its nodes must have
    #[arg(long, value_name = "KEY=VALUE", value_parser = pairs)]
    node_selectors: Vec<Pairs>,

    /// The service account that its pods run as
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,

    /// Its memory request and limit, such as 256Mi
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<String>,

    /// Its CPU request and limit, such as 500m
    #[arg(long, value_name = "QUANTITY")]
    cpu: Option<String>,

    /// An image that holds the function ready-made
    #[arg(long, value_name = "IMAGE")]
    runtime_image: Option<String>,

    /// When nodes pull its image
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    image_pull_policy: Option<String>,

    /// How long one call may take; 180 for a new function
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<String>,

    /// The port that its pods listen on; 8080 for a new function
    #[arg(long)]
    port: Option<u16>,

    /// The port of its Service, if that is not --port
    #[arg(long = "servicePort", alias = "service-port", value_name = "PORT")]
    service_port: Option<u16>,

    /// Give its Service no cluster IP
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    headless: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
struct Pairs(Vec<(String, String)>);

/// `A=1,B:2`. In double quotes it is one pair, whose value may have commas.
fn pairs(text: &str) -> Result<Pairs, String> {
    let pair = |text: &str| {
        let (key, value) = text.split_once(['=', ':']).unwrap_or((text, ""));
        let is_key = key.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
        is_key.then(|| (key.to_owned(), value.to_owned())).ok_or_else(|| {
            format!("{} is not a key; keep a value's commas by writing '\"KEY=a,b\"'", quoted(key))
        })
    };
    match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(one) => Ok(Pairs(vec![pair(&one.replace("\"\"", "\""))?])),
        None => text.split(',').map(pair).collect::<Result<_, _>>().map(Pairs),
    }
}

fn each(flags: &[Pairs]) -> impl Iterator<Item = &(String, String)> {
    flags.iter().flat_map(|pairs| &pairs.0)
}

/// What the flags' files hold.
#[derive(Default)]
pub(super) struct Files {
    code: Option<Code>,
    dependencies: Option<String>,
}

struct Code {
    content: String,
    content_type: String,
    checksum: Option<String>,
}

impl Code {
    fn read(source: &str) -> Result<Self, Failure> {
        if source.starts_with("http://") || source.starts_with("https://") {
            let archive = archive(source.split(['?', '#']).next().unwrap_or_default());
            return Ok(Self {
                content: source.to_owned(),
                content_type: format!("url{archive}"),
                checksum: None,
            });
        }
        let (bytes, archive) = (read_file(Path::new(source))?, archive(source));
        let (content, encoding) = match str::from_utf8(&bytes) {
            Ok(text) if archive.is_empty() => (text.to_owned(), "text"),
            _ => (BASE64_STANDARD.encode(&bytes), "base64"),
        };
        Ok(Self {
            content,
            content_type: format!("{encoding}{archive}"),
            checksum: Some(checksum(&bytes)),
        })
    }
}

fn archive(name: &str) -> &'static str {
    match name.to_ascii_lowercase() {
        name if name.ends_with(".zip") => "+zip",
        name if TAR_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) => "+compressedtar",
        _ => "",
    }
}

impl Flags {
    pub(super) fn read_files(&self) -> Result<Files, Failure> {
        if self.runtime_image.is_some() && (self.from_file.is_some() || self.dependencies.is_some())
        {
            output::warning(
                "--runtime-image runs as it is, so --from-file and --dependencies are not loaded into it",
            );
        }
        Ok(Files {
            code: self.from_file.as_deref().map(Code::read).transpose()?,
            dependencies: self.dependencies.as_deref().map(read_text).transpose()?,
        })
    }

    pub(super) fn edit(&self, files: &Files, function: &mut Value) {
        set(function, &["spec", "runtime"], self.runtime.as_ref());
        set(function, &["spec", "handler"], self.handler.as_ref());
        set(function, &["spec", "timeout"], self.timeout.as_ref());
        set(function, &["spec", "deps"], files.dependencies.as_ref());
        if let Some(code) = &files.code {
            remove_from_spec(function, "checksum");
            set(function, &["spec", "checksum"], code.checksum.as_ref());
            set(function, &["spec", "function"], Some(&code.content));
            set(function, &["spec", "function-content-type"], Some(&code.content_type));
        }
        for (key, value) in each(&self.label) {
            set(function, &["metadata", "labels", key], Some(value));
        }
        self.edit_pod(function);
        self.edit_service(function);
    }

    fn edit_pod(&self, function: &mut Value) {
        if let Some(account) = &self.service_account {
            set(field(function, &POD), &["serviceAccountName"], Some(account));
        }
        for (key, value) in each(&self.node_selectors) {
            set(field(function, &POD), &["nodeSelector", key], Some(value));
        }
        for (key, flag) in
            [("image", &self.runtime_image), ("imagePullPolicy", &self.image_pull_policy)]
        {
            if flag.is_some() {
                set(container(function), &[key], flag.as_ref());
            }
        }
        for (resource, flag) in [("memory", &self.memory), ("cpu", &self.cpu)] {
            for bound in ["requests", "limits"].into_iter().filter(|_| flag.is_some()) {
                set(container(function), &["resources", bound, resource], flag.as_ref());
            }
        }
        for (name, value) in each(&self.env) {
            put(field(container(function), &["env"]), json!({"name": name, "value": value}));
        }
        for secret in &self.secrets {
            // A Secret's name may have dots, and a volume's may not.
            let name = format!("{}-vol", secret.replace('.', "-"));
            put(
                field(field(function, &POD), &["volumes"]),
                json!({"name": name, "secret": {"secretName": secret}}),
            );
            put(
                field(container(function), &["volumeMounts"]),
                json!({"name": name, "mountPath": format!("/{secret}")}),
            );
        }
    }

    fn edit_service(&self, function: &mut Value) {
        // Kubeless's scripts pass 0 for "not set".
        let [port, service_port] =
            [self.port, self.service_port].map(|port| port.filter(|port| *port != 0));
        if port.is_some() || service_port.is_some() || self.headless == Some(true) {
            let default = json!({"name": "http-function-port", "port": 8080, "targetPort": 8080, "protocol": "TCP"});
            let first = first(field(function, &["spec", "service", "ports"]), default);
            let old_port = first["port"].clone();
            let old_target = first.get("targetPort").unwrap_or(&old_port).clone();
            // A Service's port follows its pods', unless it was set apart.
            set(first, &["port"], service_port.or(port.filter(|_| old_port == old_target)));
            set(first, &["targetPort"], Some(port.map_or(old_target, Value::from)));
        }
        match (self.headless, function.pointer_mut("/spec/service").and_then(Value::as_object_mut))
        {
            (Some(true), Some(service)) => drop(service.insert("clusterIP".into(), "None".into())),
            (Some(false), Some(service)) => {
                service.retain(|key, value| key != "clusterIP" || value != "None")
            }
            _ => {}
        }
    }
}

fn container(function: &mut Value) -> &mut Value {
    let blank = json!({"name": function["metadata"]["name"]});
    first(field(field(function, &POD), &["containers"]), blank)
}

fn first(list: &mut Value, default: Value) -> &mut Value {
    if list.get(0).is_none() {
        *list = json!([default]);
    }
    &mut list[0]
}

/// Adds an item to a list, in the place of any with the same name.
fn put(list: &mut Value, item: Value) {
    let Some(items) = list.as_array_mut() else { return *list = json!([item]) };
    match items.iter_mut().find(|old| old["name"] == item["name"]) {
        Some(old) => *old = item,
        None => items.push(item),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn edited(mut function: Value, flags: &str) -> Value {
        let command = Flags::augment_args(clap::Command::new("update").no_binary_name(true));
        let flags =
            Flags::from_arg_matches(&command.get_matches_from(flags.split_whitespace())).unwrap();
        flags.edit(&flags.read_files().unwrap(), &mut function);
        function
    }

    #[test]
    fn a_flag_changes_its_own_field_alone() {
        let blank = json!({"metadata": {"name": "a"}, "spec": {"checksum": "old"}});
        let before =
            edited(blank, "-e A=1,B=2 --cpu 1 --memory 1Gi --port 90 --servicePort 80 --secrets s");
        let container = "/spec/deployment/spec/template/spec/containers/0";
        for (flags, paths) in [
            ("", vec![]),
            ("--secrets s --headless=false", vec![]),
            ("-e B=3", vec![format!("{container}/env/1/value")]),
            ("--port 91", vec!["/spec/service/ports/0/targetPort".into()]),
            ("--headless", vec!["/spec/service/clusterIP".into()]),
            (
                "--cpu 2",
                ["limits", "requests"]
                    .map(|bound| format!("{container}/resources/{bound}/cpu"))
                    .into(),
            ),
            (
                "-f https://example.com/a.zip?v=2",
                ["checksum", "function", "function-content-type"]
                    .map(|key| format!("/spec/{key}"))
                    .into(),
            ),
        ] {
            let changes = json_patch::diff(&before, &edited(before.clone(), flags));
            let mut changed =
                Vec::from_iter(changes.iter().map(|change| change.path().to_string()));
            changed.sort();
            assert_eq!(changed, paths, "{flags}");
        }
    }

    #[test]
    fn pairs_split_at_the_first_separator_and_at_unquoted_commas() {
        let shown = |text| pairs(text).map(|pairs| format!("{:?}", pairs.0));
        assert_eq!(shown("A=x:y,B:z=1,C").unwrap(), r#"[("A", "x:y"), ("B", "z=1"), ("C", "")]"#);
        assert_eq!(shown("\"A=x,y\"").unwrap(), r#"[("A", "x,y")]"#);
        assert!(shown(r#"A={"x":1,"y":2}"#).unwrap_err().contains("commas"));
    }
}
