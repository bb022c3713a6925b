# The container ignores the kill for the default grace period.
# target: deployment/speller
# expect: LivenessKillsStartup
apiVersion: apps/v1
kind: Deployment
metadata: {name: speller}
spec:
  selector:
    matchLabels: {app: speller}
  template:
    metadata:
      labels: {app: speller}
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              echo "loading"
              sleep 90
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
          livenessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 2
            initialDelaySeconds: 15
