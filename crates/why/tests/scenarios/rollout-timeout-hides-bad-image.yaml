# The pods that could not pull their image went with the failed rollout.
# target: dc/shop
# expect: ImageNotFound
# mention: timed out
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: shop}
spec:
  replicas: 1
  strategy:
    rollingParams: {timeoutSeconds: 20}
  template:
    metadata:
      labels: {app: shop}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: busybox:absent
          imagePullPolicy: IfNotPresent
          command: [httpd, -f, -p, "8080"]
