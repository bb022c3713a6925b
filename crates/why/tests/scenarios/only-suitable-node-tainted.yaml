# One node has the label, and a taint too. The others fail on the label.
# target: deployment/trainer
# expect: UntoleratedTaint
# mention: dedicated
apiVersion: v1
kind: Node
metadata:
  name: __NS__
  labels: {pool: __NS__, kubernetes.io/arch: amd64, kubernetes.io/os: linux}
spec:
  taints:
    - {key: dedicated, value: training, effect: NoSchedule}
status:
  nodeInfo: {architecture: amd64, operatingSystem: linux}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: trainer}
spec:
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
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
      nodeSelector: {pool: __NS__}
