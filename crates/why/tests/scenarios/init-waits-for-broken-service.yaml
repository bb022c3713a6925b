# An init container polls a Service whose pod lacks a Secret.
# target: deployment/blog
# expect: InitWaiting
# mention: store-login
apiVersion: v1
kind: Service
metadata: {name: store}
spec:
  selector: {app: store}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: store}
spec:
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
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
          envFrom:
            - secretRef: {name: store-login}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: blog}
spec:
  selector:
    matchLabels: {app: blog}
  template:
    metadata:
      labels: {app: blog}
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
          command: [sh, -c, 'until wget -q -T 1 -O- http://store/; do echo "store is not ready"; sleep
              2; done']
