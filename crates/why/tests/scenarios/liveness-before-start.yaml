# The program needs a minute, and liveness allows six seconds.
# target: deployment/ranker
# expect: LivenessKillsStartup
# mention: startupProbe
apiVersion: apps/v1
kind: Deployment
metadata: {name: ranker}
spec:
  selector:
    matchLabels: {app: ranker}
  template:
    metadata:
      labels: {app: ranker}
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
              echo "loading the model"
              sleep 60
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 2
            failureThreshold: 3
