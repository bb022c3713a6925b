# The volume is local to a node that is gone.
# target: deployment/wiki
# expect: VolumeElsewhere
# mention: retired-node
apiVersion: v1
kind: PersistentVolume
metadata: {name: __NS__}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Mi}
  storageClassName: __NS__
  local: {path: /tmp}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - key: kubernetes.io/hostname
              operator: In
              values: [retired-node]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: pages}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Mi}
  storageClassName: __NS__
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: wiki}
spec:
  selector:
    matchLabels: {app: wiki}
  template:
    metadata:
      labels: {app: wiki}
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
          persistentVolumeClaim: {claimName: pages}
