# The cause is followed by the errors of a shutdown, and preceded by harmless ones.
# target: daemonset/gateway
# expect: ApplicationCrashed
# mention: billing-v2
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: gateway}
spec:
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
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
              echo "WARN open /etc/extra.d: permission denied"
              echo "WARN lookup stats.example: no such host"
              echo "ERROR route table names the unknown upstream billing-v2"
              for part in a b c d e f; do echo "ERROR failed to stop listener $part"; done
              exit 1
          securityContext: {runAsUser: 1000}
