# An init container polls a Service that does not exist.
# target: deployment/forum
# expect: InitWaiting
# mention: service/postgres,
apiVersion: v1
kind: Service
metadata: {name: postgresql}
spec:
  selector: {app: postgresql}
  ports:
    - {port: 5432, targetPort: 5432}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: forum}
spec:
  selector:
    matchLabels: {app: forum}
  template:
    metadata:
      labels: {app: forum}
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
        - name: wait
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, until nc -w 1 postgres 5432 < /dev/null; do echo "waiting for the database";
              sleep 2; done]
