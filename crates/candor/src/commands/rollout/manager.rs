//! Recognises the tools that would write their own manifest over an undo.

use kube::ResourceExt;
use kube::api::DynamicObject;

/// Which tool manages the object, and how to go back for good, in words that follow its name.
pub(super) fn warning(object: &DynamicObject) -> Option<String> {
    let (labels, annotations) = (object.labels(), object.annotations());
    let flux = |group: &str, kind: &str, command: &str| {
        let name = labels.get(&format!("{group}.toolkit.fluxcd.io/name"))?;
        let namespace = labels.get(&format!("{group}.toolkit.fluxcd.io/namespace"))?;
        Some(format!(
            "is managed by Flux's {kind} {namespace}/{name}, which will overwrite this undo\n  \
             hint: revert the change in its source, or run `flux suspend {command} {name} -n {namespace}`"
        ))
    };
    let argo = || {
        let tracked = annotations.get("argocd.argoproj.io/tracking-id");
        let mut managers = object.managed_fields().iter().filter_map(|it| it.manager.as_deref());
        // Helm's charts have this label too, so alone it shows nothing.
        let instance = labels.get("app.kubernetes.io/instance");
        let instance = instance.filter(|_| managers.any(|it| it.starts_with("argocd")));
        let id = tracked.or(labels.get("argocd.argoproj.io/instance")).or(instance)?;
        let name = id.split(':').next()?;
        Some(format!(
            "is managed by Argo CD's application {name}, whose next sync will overwrite this undo\n  \
             hint: revert the change in its source"
        ))
    };
    let helm = || {
        let name = annotations.get("meta.helm.sh/release-name")?;
        let namespace = annotations.get("meta.helm.sh/release-namespace")?;
        Some(format!(
            "is managed by Helm's release {name}, whose next upgrade will overwrite this undo\n  \
             hint: mend the chart or its values, or run `helm rollback {name} -n {namespace}`"
        ))
    };
    flux("helm", "HelmRelease", "helmrelease")
        .or_else(|| flux("kustomize", "Kustomization", "kustomization"))
        .or_else(argo)
        .or_else(helm)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_outermost_tool_is_named() {
        let helm = json!({"meta.helm.sh/release-name": "a", "meta.helm.sh/release-namespace": "n"});
        let flux = |group: &str| json!({format!("{group}.toolkit.fluxcd.io/name"): "b", format!("{group}.toolkit.fluxcd.io/namespace"): "m"});
        let tracked = json!({"argocd.argoproj.io/tracking-id": "c:kubeless.io/Function:n/f"});
        let instance = json!({"app.kubernetes.io/instance": "d"});
        for (labels, annotations, manager, expected) in [
            (&instance, &helm, "helm", Some("Helm's release a,")),
            (&flux("helm"), &helm, "helm-controller", Some("HelmRelease m/b,")),
            (&flux("kustomize"), &json!({}), "kustomize-controller", Some("Kustomization m/b,")),
            (&json!({}), &tracked, "argocd-controller", Some("application c,")),
            (&instance, &json!({}), "argocd-controller", Some("application d,")),
            (&instance, &json!({}), "kubectl", None),
        ] {
            let metadata = json!({"labels": labels, "annotations": annotations, "managedFields": [{"manager": manager}]});
            let found = warning(&serde_json::from_value(json!({"metadata": metadata})).unwrap());
            assert_eq!(found.is_some(), expected.is_some(), "{found:?}");
            assert!(
                found.iter().zip(expected).all(|(text, part)| text.contains(part)),
                "{found:?}"
            );
        }
    }
}
