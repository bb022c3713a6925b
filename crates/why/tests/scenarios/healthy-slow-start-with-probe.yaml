# The program is still starting, within what its startupProbe allows.
# target: deployment/scorer
# expect: Healthy
apiVersion: apps/v1
kind: Deployment
metadata: {name: scorer}
spec:
  selector:
    matchLabels: {app: scorer}
  template:
    metadata:
      labels: {app: scorer}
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
              echo "loading"
              sleep 300
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 2
            failureThreshold: 200
          livenessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 2
