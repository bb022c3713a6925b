# The Ingress names the pod's port, not the Service's.
# target: ingress/news
# expect: IngressBackendMissing
# mention: 8080
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: news}
spec:
  defaultBackend:
    service:
      name: news
      port: {number: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: news}
spec:
  selector: {app: news}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: news}
spec:
  selector:
    matchLabels: {app: news}
  template:
    metadata:
      labels: {app: news}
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
