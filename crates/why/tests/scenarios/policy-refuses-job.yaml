# A policy demands a label that the Job's pods lack.
# target: job/export
# expect: PolicyDenied
# mention: cost-centre
# then: patch job/export -p '{"spec":{"suspend":false}}'
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: __NS__}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: __NS__}
    resourceRules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  validations:
    - {expression: '''cost-centre'' in object.metadata.labels', message: every pod needs the label
        cost-centre}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: __NS__}
spec:
  policyName: __NS__
  validationActions: [Deny]
---
apiVersion: batch/v1
kind: Job
metadata: {name: export}
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, 'true']
