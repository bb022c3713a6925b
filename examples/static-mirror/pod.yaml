# The image mirror as a static pod: put this in each kubelet's staticPodPath, with your own
# image, registry and node addresses. It needs no API server, pod network or DNS.
apiVersion: v1
kind: Pod
metadata:
  name: candor-static-mirror
  namespace: kube-system
spec:
  hostNetwork: true
  dnsPolicy: Default
  priorityClassName: system-node-critical
  priority: 2000001000
  containers:
    - name: mirror
      image: registry.example.com/team/candor:0.1.0
      imagePullPolicy: IfNotPresent
      command:
        - /candor
        - mirror
        # Not 5050, which `candor install --mirror` may take later.
        - --listen=0.0.0.0:5051
        - --store=/store
        - --upstream=registry.example.com=http://192.0.2.1:5000
        - --peer=192.0.2.11:5051,192.0.2.12:5051
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {memory: 512Mi}
      securityContext:
        runAsUser: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: store, mountPath: /store}
  volumes:
    - {name: store, emptyDir: {}}
