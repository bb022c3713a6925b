# An empty list of triggers does not start even the first rollout.
# target: dc/shop
# expect: RolloutNotTriggered
# mention: rollout latest
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: shop}
spec:
  replicas: 1
  triggers: []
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
