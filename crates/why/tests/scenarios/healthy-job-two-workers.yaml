# One worker has finished, and the other has not yet.
# target: job/shards
# expect: Healthy
apiVersion: batch/v1
kind: Job
metadata: {name: shards}
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: small
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, echo done]
        - name: large
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, sleep 120]
