# No run can start within its deadline.
# target: cronjob/purge
# expect: ScheduleNotFiring
# mention: startingDeadlineSeconds
apiVersion: batch/v1
kind: CronJob
metadata: {name: purge}
spec:
  schedule: '* * * * *'
  startingDeadlineSeconds: 0
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 1
          containers:
            - name: main
              image: busybox
              imagePullPolicy: IfNotPresent
              command: [sh, -c, 'true']
