# The pods have requests, and the cluster has no metrics API.
# target: hpa/feed
# expect: MetricsUnavailable
# mention: metrics.k8s.io
apiVersion: apps/v1
kind: Deployment
metadata: {name: feed}
spec:
  selector:
    matchLabels: {app: feed}
  template:
    metadata:
      labels: {app: feed}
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
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: feed}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: feed}
  maxReplicas: 2
