# The work is done, and the sidecar serves on.
# target: job/import
# expect: SidecarBlocksJob
# mention: tunnel
apiVersion: batch/v1
kind: Job
metadata: {name: import}
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, echo done]
        - name: tunnel
          image: busybox
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
