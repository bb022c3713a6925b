# Ingress, Service, pod, Secret: the mounted Secret lacks a key.
# target: ingress/shop
# expect: ConfigMissing
# mention: private.pem
apiVersion: v1
kind: Secret
metadata: {name: signing}
stringData: {key.pem: not-to-be-shown}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop}
spec:
  defaultBackend:
    service:
      name: shop
      port: {number: 80}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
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
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          secret:
            secretName: signing
            items:
              - {key: private.pem, path: key}
