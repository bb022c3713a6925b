# The pod of a Custom strategy gives up.
# target: dc/shop
# expect: StrategyFailed
# mention: canary
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: shop}
spec:
  replicas: 1
  strategy:
    type: Custom
    customParams:
      image: busybox
      command: [sh, -c, 'echo "error: the canary was rejected"; exit 1']
  template:
    metadata:
      labels: {app: shop}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [httpd, -f, -p, "8080"]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: deployer}
