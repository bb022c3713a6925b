# Two quick crashes, and then it serves.
# target: deployment/mail
# expect: Healthy
apiVersion: apps/v1
kind: Deployment
metadata: {name: mail}
spec:
  selector:
    matchLabels: {app: mail}
  template:
    metadata:
      labels: {app: mail}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              echo run >> /data/runs
              [ "$(wc -l < /data/runs)" -gt 2 ] || { echo "fatal: not yet"; exit 1; }
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          emptyDir: {}
