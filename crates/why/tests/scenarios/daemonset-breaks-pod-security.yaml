# A DaemonSet has no ReplicaFailure condition, only an event.
# target: daemonset/agent
# expect: PodSecurityDenied
# mention: hostPID
# first: label namespace __NS__ pod-security.kubernetes.io/enforce=baseline
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
      hostPID: true
