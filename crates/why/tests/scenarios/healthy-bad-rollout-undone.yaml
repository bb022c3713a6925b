# A rollout to a bad image was undone.
# target: deployment/web
# expect: Healthy
# then: set image deployment/web main=busybox:0.0.8
# then: wait deployment/web --for=jsonpath={.status.replicas}=2
# then: rollout undo deployment/web
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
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
