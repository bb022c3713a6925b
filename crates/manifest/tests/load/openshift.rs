//! OpenShift's kinds and exports, for a cluster that has none of them.

use candor_manifest::{Options, load};
use serde_json::{Value, json};

use crate::{assert_one_finding, findings, folder, load_text, values};

const SERVICE: &str = "
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{port: 53, protocol: UDP}, {port: 80, targetPort: 8080}, {port: 81, targetPort: 9090}]}
";

/// A Route, and then its Service.
fn route(spec: &str) -> String {
    let metadata = "metadata: {name: shop, annotations: {}}";
    format!(
        "apiVersion: v1\nkind: Route\n{metadata}\nspec: {{to: {{name: web}}, {spec}}}\n---{SERVICE}"
    )
}

fn ingress(spec: &str) -> Value {
    values(&load_text(route(spec))).remove(1)
}

#[test]
fn a_route_becomes_an_ingress_to_the_services_port() {
    for (more, host, path, port) in [
        ("", "a.example.com", "/", json!({"number": 80})),
        ("path: /b, port: {targetPort: 9090}", "a.example.com", "/b", json!({"number": 81})),
        ("port: {targetPort: http}", "a.example.com", "/", json!({"name": "http"})),
        ("wildcardPolicy: Subdomain", "*.example.com", "/", json!({"number": 80})),
    ] {
        let loaded = load_text(route(&format!("host: a.example.com, {more}")));
        assert_eq!(findings(&loaded), [""; 0]);
        let backend = json!({"service": {"name": "web", "port": port}});
        let paths = json!([{"path": path, "pathType": "Prefix", "backend": backend}]);
        let rules = json!([{"host": host, "http": {"paths": paths}}]);
        assert_eq!(values(&loaded)[1]["spec"], json!({"rules": rules}));
    }
    let shifted = route("alternateBackends: [{name: new}], port: {targetPort: http}")
        .replace("to: {name: web}", "to: {name: web, weight: 0}");
    let backend = "/spec/rules/0/http/paths/0/backend/service/name";
    assert_eq!(values(&load_text(shifted))[1].pointer(backend), Some(&json!("new")));
}

#[test]
fn a_route_without_a_host_gets_one_of_its_own() {
    let generated = route("host: a.old").replace("{}", "{openshift.io/host.generated: 'true'}");
    let placed = route("").replace("name: shop", "name: shop.v2, namespace: own");
    let long = route("").replace("name: shop", &format!("name: {}", "a".repeat(61)));
    for (input, domain, host, warnings) in [
        (route("host: ''"), None, "shop-ns.localhost", 1),
        (route("wildcardPolicy: Subdomain"), Some("apps.test"), "shop-ns.apps.test", 0),
        (route("subdomain: buy"), Some("apps.test"), "buy.apps.test", 0),
        (route("host: a.b, subdomain: buy"), Some("apps.test"), "a.b", 0),
        (placed, Some("apps.test"), "shop-v2-own.apps.test", 0),
        (long, Some("apps.test"), "aaa-ns.apps.test", 1),
        (generated.clone(), Some("apps.test"), "shop-ns.apps.test", 0),
        (generated, None, "a.old", 1),
    ] {
        let home = folder(&[("a.yaml", &input)]);
        let (route_domain, namespace) = (domain.map(String::from), Some("ns".to_owned()));
        let options = Options { route_domain, namespace, ..Options::default() };
        let loaded = load(&[home.path().to_owned()], &options).unwrap();
        let given = loaded.documents[1].value["spec"]["rules"][0]["host"].as_str().unwrap();
        assert_eq!(
            (given.trim_start_matches(&"a".repeat(58)), loaded.diagnostics.len()),
            (host, warnings),
            "{input}"
        );
    }
}

#[test]
fn a_misspelt_kind_is_not_passed_on_as_a_strangers() {
    let object = |head: &str| format!("apiVersion: {head}\nmetadata: {{name: a}}");
    assert_one_finding([
        (object("template.openshift.io/v1\nkind: template"), "did you mean `Template`?"),
        (object("v1\nkind: ROUTE."), "did you mean `Route`?"),
        (object("v1\nkind: Deploymentconfig"), "did you mean `DeploymentConfig`?"),
    ]);
    assert_eq!(findings(&load_text(object("example.com/v1\nkind: ROUTE"))), [""; 0]);
}

#[test]
fn edge_tls_keeps_its_certificate_and_closes_plain_http() {
    let tls = "tls: {termination: edge, certificate: C, caCertificate: CA, key: hunter2}";
    let loaded = load_text(route(&format!("host: a.b, colour: red, {tls}")));
    let [_, secured, secret] = &values(&loaded)[..] else { panic!("{loaded:?}") };
    assert_eq!(secured["spec"]["tls"], json!([{"hosts": ["a.b"], "secretName": "shop-route-tls"}]));
    assert_eq!(secret["metadata"]["name"], "shop-route-tls");
    assert_eq!(secret["stringData"], json!({"tls.crt": "C\nCA\n", "tls.key": "hunter2"}));
    assert!(!loaded.diagnostics[0].to_string().contains("hunter2"));

    let only_tls = "traefik.ingress.kubernetes.io/router.tls";
    assert_eq!(secured["metadata"]["annotations"][only_tls], "true");
    assert_eq!(secured["metadata"]["annotations"]["kubernetes.io/ingress.allow-http"], "false");
    let open = ingress("tls: {termination: edge, insecureEdgeTerminationPolicy: Allow}");
    assert_eq!(open["metadata"]["annotations"].get(only_tls), None);
}

fn annotated(key: &str) -> String {
    route("host: a.b").replace("{}", &format!("{{haproxy.router.openshift.io/{key}: x}}"))
}

#[test]
fn what_an_ingress_cannot_do_is_said() {
    assert_one_finding([
        (route("host: ''"), "4 Warning spec.host: the Route has no host"),
        (route("host: a.b, tsl: {}"), "did you mean `tls`?"),
        (route("host: a.b, tls: true"), "Error spec.tls"),
        (route("host: a.b, tls: {key: k}"), "Error spec.tls: `certificate` and `key`"),
        (route("host: a.b, port: {targetPort: 7}"), "assumed to have the port 7"),
        (route("host: a.b, alternateBackends: [{name: b}]"), "all go to `web`"),
        (route("host: a.b, path: /a/*"), "Error spec.path: `/a/*` is not a plain URL path"),
        (route("host: a.b, path: a"), "must start with `/`"),
        (route("host: a.b, tls: {insecureEdgeTerminationPolicy: allow}"), "did you mean `Allow`?"),
        (route("host: a.b, tls: {certificat: c}"), "did you mean `certificate`?"),
        (annotated("timeout"), "only OpenShift acts on this annotation"),
    ]);
}

#[test]
fn what_has_no_meaning_here_is_skipped_with_what_to_do() {
    let object = |head: &str| format!("apiVersion: {head}\n---{SERVICE}");
    let owned = "metadata: {name: a-1, ownerReferences: [{kind: DeploymentConfig}]}";
    for (input, advice) in [
        (route("tls: {termination: passthrough}"), "TLSRoute"),
        (route("tls: {termination: reencrypt}"), "write an Ingress"),
        (annotated("ip_whitelist"), "cannot limit who calls"),
        (route("").replace("to: {name: web}", "to: {name: other}"), "add that Service"),
        (object("v1\nkind: BuildConfig\nmetadata: {name: a}"), "candor tag"),
        (object("image.openshift.io/v1\nkind: ImageStreamTag\nmetadata: {name: a}"), "candor tag"),
        (object(&format!("v1\nkind: ReplicationController\n{owned}")), "from the export"),
    ] {
        let loaded = load_text(input);
        let found = findings(&loaded);
        let is_advised = |only: &String| only.contains("is skipped") && only.contains(advice);
        assert!(matches!(&found[..], [only] if is_advised(only)), "{found:?}");
        assert_eq!(Vec::from_iter(values(&loaded).iter().map(|it| &it["kind"])), ["Service"]);
    }
}

#[test]
fn a_cluster_that_serves_a_group_gets_its_objects_as_they_are() {
    let config = "apiVersion: v1\nkind: DeploymentConfig\nmetadata: {name: a}\n---\n";
    let home =
        folder(&[("a.yaml", &format!("{config}{}", route("tls: {termination: reencrypt}")))]);
    let paths = [home.path().to_owned()];
    let groups = load(&paths, &Options::default()).unwrap().openshift_groups;
    let native_groups = groups.into_iter().map(String::from).collect();
    let loaded = load(&paths, &Options { native_groups, ..Options::default() }).unwrap();
    assert_eq!(findings(&loaded), [""; 0]);
    let versions: Vec<_> = values(&loaded).iter().map(|it| it["apiVersion"].clone()).collect();
    assert_eq!(versions, ["apps.openshift.io/v1", "route.openshift.io/v1", "v1"]);
    assert_eq!(loaded.documents[0].served, None);
}

#[test]
fn a_binding_becomes_kubernetess() {
    let binding = |rest: &str| {
        let text = format!("apiVersion: v1\nkind: RoleBinding\nmetadata: {{name: a}}\n{rest}");
        let object = values(&load_text(text)).remove(0);
        assert_eq!(object["apiVersion"], "rbac.authorization.k8s.io/v1");
        assert_eq!(object.as_object().unwrap().len(), 5, "{object}");
        let subjects = object["subjects"].as_array().unwrap().iter();
        let subjects: Vec<_> = subjects.map(|it| json!([it["kind"], it["name"]])).collect();
        json!([object["roleRef"]["kind"], subjects])
    };
    assert_eq!(
        binding(
            "roleRef: {name: edit}\ngroupNames: null\nsubjects: [{kind: SystemGroup, name: g}]"
        ),
        json!(["ClusterRole", [["Group", "g"]]])
    );
    assert_eq!(
        binding("roleRef: {name: r, namespace: ns}\nuserNames: [u, 'system:serviceaccount:ns:s']"),
        json!(["Role", [["User", "u"], ["ServiceAccount", "s"]]])
    );
}

#[test]
fn an_export_loses_the_address_and_volume_that_its_cluster_chose() {
    let bound = "annotations: {pv.kubernetes.io/bound-by-controller: 'yes'}";
    for (kind, metadata, spec, is_kept) in [
        ("Service", "uid: u", "clusterIP: 172.30.0.9", false),
        ("Service", "uid: u", "clusterIP: None", true),
        ("Service", "", "deprecatedPublicIPs: []", false),
        ("Service", "", "clusterIP: 172.30.0.9", true),
        ("PersistentVolumeClaim", bound, "volumeName: v", false),
        ("PersistentVolumeClaim", "uid: u", "volumeName: v", true),
    ] {
        let text = format!(
            "apiVersion: v1\nkind: {kind}\nmetadata: {{name: a, {metadata}}}\nspec: {{{spec}}}"
        );
        assert_eq!(values(&load_text(&text))[0]["spec"] != json!({}), is_kept, "{text}");
    }
}

#[test]
fn an_allow_list_is_enforced_where_the_controller_is_known_and_closes_the_route_elsewhere() {
    let guarded = |class: &str, list: &str| {
        let annotations = format!(
            "{{haproxy.router.openshift.io/ip_allowlist: '{list}', kubernetes.io/ingress.class: '{class}'}}"
        );
        let home = folder(&[("a.yaml", &route("host: a.b").replace("{}", &annotations))]);
        let controllers = [
            ("n", "k8s.io/ingress-nginx"),
            ("t", "traefik.io/ingress-controller"),
            ("nginx", "nginx.org/ingress-controller"),
        ];
        let ingress_controllers = controllers.map(|(class, it)| (class.into(), it.into())).into();
        let options =
            Options { ingress_controllers, namespace: Some("ns".into()), ..Options::default() };
        load(&[home.path().to_owned()], &options).unwrap()
    };
    let list = "192.0.2.0/24  2001:db8::1";
    let [_, ingress] = &values(&guarded("n", list))[..] else { panic!() };
    let ranges =
        &ingress["metadata"]["annotations"]["nginx.ingress.kubernetes.io/whitelist-source-range"];
    assert_eq!(
        (ranges, &ingress["spec"]["ingressClassName"]),
        (&json!("192.0.2.0/24,2001:db8::1"), &json!("n"))
    );

    let [_, ingress, middleware] = &values(&guarded("t", list))[..] else { panic!() };
    let chain =
        &ingress["metadata"]["annotations"]["traefik.ingress.kubernetes.io/router.middlewares"];
    assert_eq!(chain, "ns-shop-route-allow-list@kubernetescrd");
    assert_eq!(
        middleware["spec"]["ipAllowList"]["sourceRange"],
        json!(["192.0.2.0/24", "2001:db8::1"])
    );

    for (class, list) in
        [("", list), ("nginx", list), ("absent", list), ("n", "1.2.3.4,1.2.3.5"), ("n", " ")]
    {
        let loaded = guarded(class, list);
        assert_eq!((values(&loaded).len(), &loaded.superseded[0]["kind"]), (1, &json!("Ingress")));
    }
}

#[test]
fn an_ingress_with_the_routers_allow_list_is_skipped() {
    let ingress = annotated("ip_whitelist").replacen(
        "v1\nkind: Route",
        "networking.k8s.io/v1\nkind: Ingress",
        1,
    );
    let loaded = load_text(ingress);
    assert_eq!((values(&loaded).len(), loaded.superseded.len()), (1, 1));
}

#[test]
fn sessions_are_sticky_unless_cookies_are_turned_off() {
    let off =
        route("host: a.b").replace("{}", "{haproxy.router.openshift.io/disable_cookies: 'true'}");
    for (input, expected) in
        [(route("host: a.b"), json!(["true", "cookie"])), (off, json!([null, null]))]
    {
        let loaded = load_text(input);
        assert_eq!(findings(&loaded), [""; 0]);
        let [service, ingress] =
            [0, 1].map(|at| &loaded.documents[at].value["metadata"]["annotations"]);
        let traefik = &service["traefik.ingress.kubernetes.io/service.sticky.cookie"];
        assert_eq!(json!([traefik, ingress["nginx.ingress.kubernetes.io/affinity"]]), expected);
    }
}
