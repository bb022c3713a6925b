# The pod declares and logs one port, and serves the Service's too.
# target: service/status
# expect: Healthy
apiVersion: v1
kind: Service
metadata: {name: status}
spec:
  selector: {app: status}
  ports:
    - {port: 80, targetPort: 9000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: status}
spec:
  selector:
    matchLabels: {app: status}
  template:
    metadata:
      labels: {app: status}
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
              httpd -p 9000 -h /tmp
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
          ports:
            - {name: http, containerPort: 8080}
