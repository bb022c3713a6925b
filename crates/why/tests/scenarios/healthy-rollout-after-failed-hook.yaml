# The failed revision and the pod of its hook are history.
# target: dc/shop
# expect: Healthy
# then: patch dc/shop --type=merge -p '{"spec": {"strategy": null}}'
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
          command: [sh, -c, 'exit 1']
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
