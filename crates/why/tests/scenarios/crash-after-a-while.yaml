# The container is ready for most of each run.
# target: deployment/worker
# expect: ApplicationCrashed
# mention: 4471
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              echo "consuming"
              sleep 9
              echo "panic: offset 4471 is out of range"
              exit 2
