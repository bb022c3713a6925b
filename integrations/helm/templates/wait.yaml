{{- /* Helm 3's --wait ignores custom resources, so this hook waits for them and fails with the cause. */}}
{{- $name := printf "%s-wait" (.Release.Name | trunc 50 | trimSuffix "-") }}
{{- $image := .Values.candorImage }}
{{- if not $image }}
{{- with lookup "apps/v1" "Deployment" "candor-system" "candor-operator" }}
{{- $image = (first .spec.template.spec.containers).image }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [kubeless.io], resources: [functions], verbs: [get, list, watch]}
  - {apiGroups: [machinelearning.seldon.io], resources: [seldondeployments], verbs: [get, list, watch]}
  - {apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        {{- range $index, $workload := .Values.workloads }}
        - name: wait-{{ $index }}
          image: {{ required "Candor's operator was not found: run `candor install`, or set candorImage" $image | quote }}
          args: [rollout, status, {{ $workload | quote }}, --until-stalled]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 200m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        {{- end }}
