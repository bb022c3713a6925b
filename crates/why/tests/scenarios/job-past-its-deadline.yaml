# The Job ran out of time, and nothing shows why it was slow.
# target: job/crawl
# expect: CauseUnknown
# mention: DeadlineExceeded
apiVersion: batch/v1
kind: Job
metadata: {name: crawl}
spec:
  activeDeadlineSeconds: 15
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - {name: main, image: busybox, imagePullPolicy: IfNotPresent, command: [sleep, '600']}
