# Name this folder under `components`, and generated and prefixed names reach Candor's kinds.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - names.yaml
