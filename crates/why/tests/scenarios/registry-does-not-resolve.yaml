# The registry's name does not resolve.
# target: daemonset/shipper
# expect: RegistryUnreachable
# mention: images.corp.example
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: shipper}
spec:
  selector:
    matchLabels: {app: shipper}
  template:
    metadata:
      labels: {app: shipper}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: images.corp.example/shipper:2
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
