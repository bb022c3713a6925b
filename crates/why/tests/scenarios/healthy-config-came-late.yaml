# The ConfigMap was missing at first; the warnings remain.
# target: deployment/promo
# expect: Healthy
# then: create configmap promo
apiVersion: apps/v1
kind: Deployment
metadata: {name: promo}
spec:
  selector:
    matchLabels: {app: promo}
  template:
    metadata:
      labels: {app: promo}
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
          envFrom:
            - configMapRef: {name: promo}
