# A sidecar that is an init container ends with the Job.
# target: job/upload
# expect: Healthy
apiVersion: batch/v1
kind: Job
metadata: {name: upload}
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, sleep 3]
      initContainers:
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
          restartPolicy: Always
