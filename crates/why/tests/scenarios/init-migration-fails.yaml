# An init container fails, after a harmless warning about DNS.
# target: statefulset/accounts
# expect: InitFailed
# mention: tenant_id
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: accounts}
spec:
  serviceName: accounts
  selector:
    matchLabels: {app: accounts}
  template:
    metadata:
      labels: {app: accounts}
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
      initContainers:
        - name: migrate
          image: busybox
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              echo "WARN could not resolve telemetry.example"
              echo "applying 0042_add_index"
              echo "ERROR: column tenant_id does not exist"
              exit 3
