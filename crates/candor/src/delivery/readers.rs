//! Which Secrets and ConfigMaps a workload's pods read.

use std::collections::BTreeSet;

use candor_api::model::ModelUri;
use serde_json::Value;

pub(super) const SECRET: &str = "Secret";
pub(super) const CONFIG_MAP: &str = "ConfigMap";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Read<'a> {
    pub(super) kind: &'static str,
    pub(super) name: &'a str,
    /// None for all of them.
    pub(super) key: Option<&'a str>,
    /// Otherwise it is a mounted folder, which the kubelet keeps up to date.
    pub(super) is_at_start: bool,
    /// Of a model, the predictor whose pods read it.
    pub(super) predictor: Option<&'a str>,
}

pub(super) fn reads(workload: &Value) -> BTreeSet<Read<'_>> {
    let spec = &workload["spec"];
    let template = match workload["kind"].as_str() {
        Some("SeldonDeployment") => {
            return items(&spec["predictors"]).iter().flat_map(of_predictor).collect();
        }
        Some("Function") => &spec["deployment"]["spec"]["template"],
        _ => &spec["template"],
    };
    of_pod(&template["spec"]).into_iter().collect()
}

fn of_predictor(predictor: &Value) -> Vec<Read<'_>> {
    let mut reads = of_variables(&predictor["svcOrchSpec"]);
    reads.extend(items(&predictor["componentSpecs"]).iter().flat_map(|it| of_pod(&it["spec"])));
    let mut units = vec![&predictor["graph"]];
    while let Some(unit) = units.pop() {
        reads.extend(read(SECRET, &unit["envSecretRefName"], None));
        if let Some(ModelUri::ConfigMap(name)) = unit["modelUri"].as_str().map(ModelUri::parse) {
            reads.push(whole(CONFIG_MAP, name));
        }
        units.extend(items(&unit["children"]));
    }
    reads.into_iter().map(|read| Read { predictor: predictor["name"].as_str(), ..read }).collect()
}

fn of_pod(pod: &Value) -> Vec<Read<'_>> {
    let mut reads = Vec::new();
    for (list, is_init) in [("initContainers", true), ("containers", false)] {
        for container in items(&pod[list]) {
            reads.extend(of_variables(container));
            for mount in items(&container["volumeMounts"]) {
                let volume = items(&pod["volumes"]).iter().find(|it| it["name"] == mount["name"]);
                reads.extend(volume.into_iter().flat_map(|it| of_mount(it, mount, is_init)));
            }
        }
    }
    reads
}

fn of_variables(container: &Value) -> Vec<Read<'_>> {
    let single = items(&container["env"]).iter().flat_map(|variable| {
        [(SECRET, "secretKeyRef"), (CONFIG_MAP, "configMapKeyRef")].map(|(kind, field)| {
            let source = &variable["valueFrom"][field];
            read(kind, &source["name"], source["key"].as_str())
        })
    });
    let all = items(&container["envFrom"]).iter().flat_map(|source| {
        [(SECRET, "secretRef"), (CONFIG_MAP, "configMapRef")]
            .map(|(kind, field)| read(kind, &source[field]["name"], None))
    });
    single.chain(all).flatten().collect()
}

fn of_mount<'a>(volume: &'a Value, mount: &'a Value, is_init: bool) -> Vec<Read<'a>> {
    let written = |field: &str| mount[field].as_str().filter(|text| !text.is_empty());
    let is_at_start = is_init || written("subPath").or(written("subPathExpr")).is_some();
    let mut reads = Vec::new();
    for holder in items(&volume["projected"]["sources"]).iter().chain([volume]) {
        for (kind, source) in [(SECRET, &holder["secret"]), (CONFIG_MAP, &holder["configMap"])] {
            let name = source.get("secretName").unwrap_or(&source["name"]);
            let keys = match items(&source["items"]) {
                [] => vec![written("subPath").map(|path| path.trim_start_matches("./"))],
                files => files.iter().map(|file| file["key"].as_str()).collect(),
            };
            let found = keys.into_iter().filter_map(|key| read(kind, name, key));
            reads.extend(found.map(|read| Read { is_at_start, ..read }));
        }
    }
    reads
}

fn read<'a>(kind: &'static str, name: &'a Value, key: Option<&'a str>) -> Option<Read<'a>> {
    Some(Read { key, ..whole(kind, name.as_str()?) })
}

fn whole<'a>(kind: &'static str, name: &'a str) -> Read<'a> {
    Read { kind, name, key: None, is_at_start: true, predictor: None }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at_start(workload: &Value) -> Vec<String> {
        let word = |Read { kind, name, key, predictor, .. }| {
            format!("{}{kind}/{name}:{}", predictor.unwrap_or_default(), key.unwrap_or("*"))
        };
        reads(workload).into_iter().filter(|read| read.is_at_start).map(word).collect()
    }

    #[test]
    fn a_folder_is_read_at_the_start_only_by_an_init_container_or_through_a_sub_path() {
        let secret = json!({"secret": {"secretName": "s"}});
        let files = json!([{"key": "k", "path": "f"}]);
        let projected = json!({"projected": {"sources": [{"configMap": {"name": "c", "items": files}}, {"secret": {"name": "s"}}]}});
        for (list, volume, mount, expected) in [
            ("containers", &secret, json!({}), &[][..]),
            ("containers", &secret, json!({"subPath": ""}), &[]),
            ("containers", &secret, json!({"subPath": "k"}), &["Secret/s:k"]),
            ("containers", &secret, json!({"subPathExpr": "$(A)"}), &["Secret/s:*"]),
            ("initContainers", &secret, json!({}), &["Secret/s:*"]),
            ("containers", &projected, json!({"subPath": "f"}), &["ConfigMap/c:k", "Secret/s:f"]),
        ] {
            let pod = json!({"volumes": [volume], list: [{"volumeMounts": [mount]}]});
            assert_eq!(at_start(&json!({"spec": {"template": {"spec": pod}}})), expected, "{pod}");
        }
    }

    #[test]
    fn a_model_reads_by_predictor() {
        let variable = json!({"valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}});
        let pod = json!({"containers": [{"envFrom": [{"secretRef": {"name": "s"}}]}]});
        let predictors = json!([
            {"name": "a ", "graph": {"children": [{"envSecretRefName": "keys"}]}, "svcOrchSpec": {"env": [variable]}},
            {"name": "b ", "componentSpecs": [{"spec": pod}]},
        ]);
        let model = json!({"kind": "SeldonDeployment", "spec": {"predictors": predictors}});
        assert_eq!(at_start(&model), ["a ConfigMap/c:k", "a Secret/keys:*", "b Secret/s:*"]);
    }
}
