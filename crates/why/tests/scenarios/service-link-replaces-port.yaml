# A Service named like the program sets the variable that it reads its port from.
# target: deployment/relay
# expect: ServiceLinkCollision
# mention: RELAY_PORT
apiVersion: v1
kind: Service
metadata: {name: relay}
spec:
  selector: {app: relay}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: relay}
spec:
  selector:
    matchLabels: {app: relay}
  template:
    metadata:
      labels: {app: relay}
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
              import os, time
              port = int(os.environ.get("RELAY_PORT", 8080))
              time.sleep(86400)
