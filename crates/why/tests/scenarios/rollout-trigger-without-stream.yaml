# On OpenShift, a build would have made the stream.
# target: dc/shop
# expect: ImageTriggerUnresolved
# mention: candor tag
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: shop}
spec:
  replicas: 1
  triggers:
    - type: ImageChange
      imageChangeParams:
        automatic: true
        containerNames: [web]
        from: {kind: ImageStreamTag, name: "shop:latest"}
  template:
    metadata:
      labels: {app: shop}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: " "
          imagePullPolicy: IfNotPresent
          command: [httpd, -f, -p, "8080"]
