# The Service targets a port on which nothing listens.
# target: service/tiles
# expect: TargetPortMismatch
# mention: 3000
apiVersion: v1
kind: Service
metadata: {name: tiles}
spec:
  selector: {app: tiles}
  ports:
    - {port: 80, targetPort: 3000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tiles}
spec:
  selector:
    matchLabels: {app: tiles}
  template:
    metadata:
      labels: {app: tiles}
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
          ports:
            - {name: http, containerPort: 8080}
