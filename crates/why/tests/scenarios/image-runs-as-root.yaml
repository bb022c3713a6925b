# runAsNonRoot is set, and no user.
# target: job/report
# expect: RootForbidden
# mention: runAsUser
apiVersion: batch/v1
kind: Job
metadata: {name: report}
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, 'true']
      securityContext: {runAsNonRoot: true}
