# The first run hung and was killed. The second serves.
# target: deployment/geo
# expect: Healthy
apiVersion: apps/v1
kind: Deployment
metadata: {name: geo}
spec:
  selector:
    matchLabels: {app: geo}
  template:
    metadata:
      labels: {app: geo}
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
              [ -e /data/ran ] || { touch /data/ran; sleep 600; }
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
          volumeMounts:
            - {name: data, mountPath: /data}
          livenessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 2
      volumes:
        - name: data
          emptyDir: {}
