# The program dies on a name that does not resolve, and its error omits the name.
# target: deployment/rates
# expect: DnsFailing
# mention: feed.partner.example
apiVersion: apps/v1
kind: Deployment
metadata: {name: rates}
spec:
  selector:
    matchLabels: {app: rates}
  template:
    metadata:
      labels: {app: rates}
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
              import os, urllib.request
              urllib.request.urlopen(os.environ["FEED"])
          env:
            - {name: FEED, value: 'http://feed.partner.example/rates'}
