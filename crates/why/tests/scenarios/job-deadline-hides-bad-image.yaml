# The deadline removed the pod; its events show that it never had its image.
# target: job/resize
# expect: ImageNotFound
# mention: busybox:0.0.7
apiVersion: batch/v1
kind: Job
metadata: {name: resize}
spec:
  activeDeadlineSeconds: 20
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox:0.0.7
          imagePullPolicy: IfNotPresent
          command: [sh, -c, 'true']
