# The binding misspells its role.
# target: job/audit
# expect: BindingDangling
# mention: pods-reader
apiVersion: v1
kind: ServiceAccount
metadata: {name: audit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pod-reader}
rules:
  - apiGroups: ['']
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: audit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pods-reader}
subjects:
  - {kind: ServiceAccount, name: audit}
---
apiVersion: batch/v1
kind: Job
metadata: {name: audit}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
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
              api("GET", "/api/v1/namespaces/__NS__/pods")
      serviceAccountName: audit
