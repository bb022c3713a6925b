# The limit is 128m, a fraction of a byte.
# target: deployment/thumbs
# expect: MemoryLimitTooSmall
# mention: 128m
apiVersion: apps/v1
kind: Deployment
metadata: {name: thumbs}
spec:
  selector:
    matchLabels: {app: thumbs}
  template:
    metadata:
      labels: {app: thumbs}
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
          resources:
            limits: {memory: 128m}
