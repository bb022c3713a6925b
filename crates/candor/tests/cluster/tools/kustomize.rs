//! The name references, with the real `kubectl kustomize`.

use std::fs;

use super::INTEGRATIONS;
use crate::harness::Namespace;

#[test]
fn generated_and_prefixed_names_reach_every_reference() {
    let ns = Namespace::new();
    for file in ["kustomization.yaml", "names.yaml"] {
        let shipped = fs::read(format!("{INTEGRATIONS}/kustomize/{file}")).unwrap();
        ns.write(&format!("candor/{file}"), shipped);
    }
    let objects = include_str!("references.yaml");
    ns.write("objects.yaml", objects);
    ns.write(
        "kustomization.yaml",
        "{namePrefix: test-, resources: [objects.yaml], components: [candor],
          secretGenerator: [{name: the-secret, literals: [a=b]}],
          configMapGenerator: [{name: the-map, literals: [a=b]}]}",
    );
    let built = ns.kubectl(["kustomize", "."]).ok();
    for name in ["the-secret-", "the-map-"] {
        let references = objects.matches(name.trim_end_matches('-')).count();
        assert_eq!(built.matches(&format!("test-{name}")).count(), references + 1, "{built}");
    }
    assert_eq!(built.matches("the-").count(), built.matches("test-the-").count(), "{built}");
}
