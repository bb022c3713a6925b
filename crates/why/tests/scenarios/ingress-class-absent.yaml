# No controller has the class.
# target: ingress/help
# expect: IngressUnclaimed
# mention: public-edge
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: help}
spec:
  ingressClassName: public-edge
  defaultBackend:
    service:
      name: help
      port: {number: 80}
---
apiVersion: v1
kind: Service
metadata: {name: help}
spec:
  selector: {app: help}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: help}
spec:
  selector:
    matchLabels: {app: help}
  template:
    metadata:
      labels: {app: help}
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
