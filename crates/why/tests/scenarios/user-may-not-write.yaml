# The program is not root, and writes to root's folder.
# target: job/seed
# expect: FileAccessDenied
# mention: /etc/seed
apiVersion: batch/v1
kind: Job
metadata: {name: seed}
spec:
  backoffLimit: 1
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, mkdir /etc/seed]
      securityContext: {runAsUser: 1000}
