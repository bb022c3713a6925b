# It has never run, because it is not due.
# target: cronjob/yearly
# expect: Healthy
apiVersion: batch/v1
kind: CronJob
metadata: {name: yearly}
spec:
  schedule: 0 3 29 2 *
  concurrencyPolicy: Forbid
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
