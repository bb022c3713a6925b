# The parent says that it runs, and its child's pod lacks a ConfigMap.
# target: sites.__NS__.example.com/docs
# expect: ConfigMissing
# mention: dark-theme
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sites.__NS__.example.com}
spec:
  group: __NS__.example.com
  scope: Namespaced
  names: {kind: Site, plural: sites}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: hosting}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hosting}
rules:
  - apiGroups: [__NS__.example.com]
    resources: [sites, sites/status]
    verbs: [list, patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hosting}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hosting}
subjects:
  - {kind: ServiceAccount, name: hosting}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hosting}
spec:
  selector:
    matchLabels: {app: hosting}
  template:
    metadata:
      labels: {app: hosting}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: python:3.12-slim
          imagePullPolicy: IfNotPresent
          command:
            - python
            - -u
            - -c
            - |
              import json, os, ssl, time, urllib.error, urllib.request
              ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
              TLS = ssl.create_default_context(cafile=ACCOUNT + "/ca.crt")
              def api(method, path, body=None):
                  headers = {
                      "Authorization": "Bearer " + open(ACCOUNT + "/token").read(),
                      "Content-Type": "application/" + ("merge-patch+json" if method == "PATCH" else "json"),
                  }
                  url = "https://" + os.environ["KUBERNETES_SERVICE_HOST"] + path
                  request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
                  try:
                      return json.load(urllib.request.urlopen(request, context=TLS))
                  except urllib.error.HTTPError as error:
                      if error.code != 404:
                          raise RuntimeError(json.load(error)["message"]) from None
              SITES = "/apis/__NS__.example.com/v1/namespaces/__NS__/sites"
              CHILDREN = "/apis/apps/v1/namespaces/__NS__/deployments"
              def child(site, name, replicas=1, **extra):
                  owner = {"apiVersion": site["apiVersion"], "kind": "Site", "name": name, "uid": site["metadata"]["uid"]}
                  container = {"name": "web", "image": "busybox", "imagePullPolicy": "IfNotPresent", "command": ["sleep", "86400"]}
                  pod = {"terminationGracePeriodSeconds": 1, "containers": [container | extra]}
                  labels = {"site": site["spec"].get("label", name)}
                  spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
                  return {"metadata": {"name": name + "-web", "ownerReferences": [owner]}, "spec": spec}
              def reconcile(site, name, spec, live):
                  live or api("POST", CHILDREN, child(site, name, envFrom=[{"configMapRef": {"name": spec["theme"]}}]))
                  return "Running"
              while True:
                  try:
                      for site in api("GET", SITES)["items"]:
                          name = site["metadata"]["name"]
                          phase = reconcile(site, name, site["spec"], api("GET", f"{CHILDREN}/{name}-web"))
                          status = {"phase": phase, "observedGeneration": site["metadata"]["generation"]}
                          api("PATCH", f"{SITES}/{name}/status", {"status": status})
                  except RuntimeError as error:
                      print(json.dumps({"level": "error", "msg": "Reconciler error", "error": str(error)}))
                  time.sleep(2)
      serviceAccountName: hosting
---
apiVersion: __NS__.example.com/v1
kind: Site
metadata: {name: docs}
spec: {theme: dark-theme}
