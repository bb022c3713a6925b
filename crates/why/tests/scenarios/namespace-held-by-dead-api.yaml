# An APIService has no backend. While this runs, no namespace can be deleted.
# target: namespace/__NS__-old
# expect: NamespaceDiscoveryFailed
# mention: example.com
# then: delete namespace __NS__-old --wait=false
apiVersion: v1
kind: Namespace
metadata: {name: __NS__-old}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.__NS__.example.com}
spec:
  group: __NS__.example.com
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {name: gone, namespace: __NS__}
