# Two containers share a port number, on TCP and UDP, and an optional Secret is absent.
# target: deployment/names
# expect: Healthy
apiVersion: apps/v1
kind: Deployment
metadata: {name: names}
spec:
  selector:
    matchLabels: {app: names}
  template:
    metadata:
      labels: {app: names}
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
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
          ports:
            - {name: http, containerPort: 8080}
          volumeMounts:
            - {name: data, mountPath: /data}
        - name: udp
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, sleep 86400]
          ports:
            - {containerPort: 8080, protocol: UDP}
      volumes:
        - name: data
          secret: {secretName: extra, optional: true}
