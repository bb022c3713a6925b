# The server detaches, so the container ends.
# target: deployment/static
# expect: ProcessFinished
apiVersion: apps/v1
kind: Deployment
metadata: {name: static}
spec:
  selector:
    matchLabels: {app: static}
  template:
    metadata:
      labels: {app: static}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, httpd -p 8080 -h /tmp]
