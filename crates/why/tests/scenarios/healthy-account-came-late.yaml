# The service account was missing at first.
# target: statefulset/audit
# expect: Healthy
# then: create serviceaccount auditor
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: audit}
spec:
  serviceName: audit
  selector:
    matchLabels: {app: audit}
  template:
    metadata:
      labels: {app: audit}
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
      serviceAccountName: auditor
