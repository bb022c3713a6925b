# Someone cancels a rollout during its hook.
# target: dc/shop
# expect: RolloutCancelled
# mention: rollout retry
# then: annotate rc/shop-1 openshift.io/deployment.cancelled=true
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
