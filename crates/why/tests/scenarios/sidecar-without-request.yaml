# Only the sidecar lacks the request.
# target: hpa/chat
# expect: AutoscalerNeedsRequests
# mention: tracer
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat}
spec:
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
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
          resources:
            requests: {cpu: 5m}
        - name: tracer
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, sleep 86400]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: chat}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chat}
  maxReplicas: 2
