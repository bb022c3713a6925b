# The liveness probe asks for a path that is not served.
# target: statefulset/files
# expect: ProbeTargetWrong
# mention: /healthz
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: files}
spec:
  serviceName: files
  selector:
    matchLabels: {app: files}
  template:
    metadata:
      labels: {app: files}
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
          livenessProbe:
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 2
