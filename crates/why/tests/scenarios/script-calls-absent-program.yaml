# The shell starts, but the program that it calls is not in the image.
# target: cronjob/ping
# expect: CommandNotFound
# mention: curl
apiVersion: batch/v1
kind: CronJob
metadata: {name: ping}
spec:
  schedule: '@every 10s'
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
              command: [sh, -c, 'curl http://example.com']
