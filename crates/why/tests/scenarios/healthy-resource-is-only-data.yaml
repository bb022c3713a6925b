# The kind has no status, and needs no controller.
# target: sites.__NS__.example.com/docs
# expect: Healthy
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
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: __NS__.example.com/v1
kind: Site
metadata: {name: docs}
spec: {title: Docs}
