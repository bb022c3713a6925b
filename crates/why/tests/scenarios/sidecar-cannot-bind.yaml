# Two containers bind one port, and neither declares it.
# target: deployment/edge
# expect: PortConflict
# mention: 8080
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge}
spec:
  selector:
    matchLabels: {app: edge}
  template:
    metadata:
      labels: {app: edge}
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
        - name: stats
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, sleep 2; exec httpd -f -p 8080]
