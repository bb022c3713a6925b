# The class exists, and its provisioner does not. The scheduler says nothing.
# target: deployment/photos
# expect: ClaimUnprovisioned
# mention: disks.example.com
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: __NS__}
provisioner: disks.example.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: photos}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Mi}
  storageClassName: __NS__
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: photos}
spec:
  selector:
    matchLabels: {app: photos}
  template:
    metadata:
      labels: {app: photos}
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
          persistentVolumeClaim: {claimName: photos}
