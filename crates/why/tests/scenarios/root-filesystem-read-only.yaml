# The program writes where nothing is mounted.
# target: deployment/render
# expect: FileAccessDenied
# mention: /var/render.lock
apiVersion: apps/v1
kind: Deployment
metadata: {name: render}
spec:
  selector:
    matchLabels: {app: render}
  template:
    metadata:
      labels: {app: render}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: python:3.12-slim
          imagePullPolicy: IfNotPresent
          command:
            - python
            - -u
            - -c
            - |
              open("/var/render.lock", "w")
          securityContext: {readOnlyRootFilesystem: true}
