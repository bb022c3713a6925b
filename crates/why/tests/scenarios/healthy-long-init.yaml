# An init container works for minutes, and names the pod's own Service.
# target: service/catalog
# expect: Healthy
apiVersion: v1
kind: Service
metadata: {name: catalog}
spec:
  selector: {app: catalog}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog}
spec:
  selector:
    matchLabels: {app: catalog}
  template:
    metadata:
      labels: {app: catalog}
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
        - name: index
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, 'echo "building the catalog index, please wait"; sleep 300']
