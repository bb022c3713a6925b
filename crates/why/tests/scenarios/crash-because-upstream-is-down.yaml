# The program exits as it cannot reach a Service, whose own image does not exist.
# target: deployment/checkout
# expect: ImageNotFound
# mention: busybox:0.0.9
apiVersion: v1
kind: Service
metadata: {name: stock}
spec:
  selector: {app: stock}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: stock}
spec:
  selector:
    matchLabels: {app: stock}
  template:
    metadata:
      labels: {app: stock}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox:0.0.9
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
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
              sleep 4
              wget -q -T 2 -O- http://stock/ 2>/dev/null || { echo "fatal: cannot connect to stock:80"; exit 1; }
