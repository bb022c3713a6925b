# Nothing is wrong with a hook but its length.
# target: dc/shop
# expect: RolloutTimedOut
# mention: its pre hook
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: shop}
spec:
  replicas: 1
  strategy:
    activeDeadlineSeconds: 12
    rollingParams:
      timeoutSeconds: 10
      pre:
        failurePolicy: Abort
        execNewPod:
          command: [sh, -c, 'sleep 600']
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
