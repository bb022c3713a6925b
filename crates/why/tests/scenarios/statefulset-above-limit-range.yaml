# The limit is above the namespace's maximum.
# target: statefulset/index
# expect: LimitRangeViolated
# mention: 64Mi
apiVersion: v1
kind: LimitRange
metadata: {name: caps}
spec:
  limits:
    - type: Container
      max: {memory: 64Mi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: index}
spec:
  serviceName: index
  selector:
    matchLabels: {app: index}
  template:
    metadata:
      labels: {app: index}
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
          resources:
            limits: {memory: 1Gi}
