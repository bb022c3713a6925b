# The Service names a port that the pod calls otherwise.
# target: ingress/maps
# expect: TargetPortMismatch
# mention: web
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: maps}
spec:
  defaultBackend:
    service:
      name: maps
      port: {number: 80}
---
apiVersion: v1
kind: Service
metadata: {name: maps}
spec:
  selector: {app: maps}
  ports:
    - {port: 80, targetPort: web}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: maps}
spec:
  selector:
    matchLabels: {app: maps}
  template:
    metadata:
      labels: {app: maps}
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
