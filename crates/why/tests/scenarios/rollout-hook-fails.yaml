# A migration fails, and its pod has since been deleted.
# target: dc/shop
# expect: HookFailed
# mention: orders already exists
# then: delete pods --field-selector=status.phase=Failed
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: shop}
spec:
  replicas: 1
  strategy:
    rollingParams:
      pre:
        failurePolicy: Abort
        execNewPod:
          command: [sh, -c, 'echo applying 0042; echo "error: table orders already exists"; exit 1']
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
