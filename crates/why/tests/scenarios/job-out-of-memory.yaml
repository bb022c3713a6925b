# A Job's only attempt is killed for memory.
# target: job/compact
# expect: OutOfMemory
# mention: 24Mi
apiVersion: batch/v1
kind: Job
metadata: {name: compact}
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
          command: [sh, -c, sleep 2; exec dd if=/dev/zero of=/dev/null bs=96M]
          resources:
            limits: {memory: 24Mi}
