# The first run hangs, and forbids the rest.
# target: cronjob/sync
# expect: PreviousRunActive
# mention: job/sync-
apiVersion: batch/v1
kind: CronJob
metadata: {name: sync}
spec:
  schedule: '@every 10s'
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
              command: [sh, -c, sleep 86400]
