# A hook that is to be retried fails each time.
# target: dc/shop
# expect: HookFailed
# mention: being retried
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: shop}
spec:
  replicas: 1
  strategy:
    rollingParams:
      pre:
        failurePolicy: Retry
        execNewPod:
          command: [sh, -c, 'echo "error: the schema is locked"; exit 1']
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
