# Someone suspended it.
# target: cronjob/digest
# expect: ScheduleNotFiring
# mention: suspend
apiVersion: batch/v1
kind: CronJob
metadata: {name: digest}
spec:
  schedule: '* * * * *'
  suspend: true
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
