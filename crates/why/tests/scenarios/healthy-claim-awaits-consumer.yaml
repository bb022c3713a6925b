# The claim is not bound until a pod needs it.
# target: pvc/later
# expect: Healthy
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: __NS__}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: later}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Mi}
  storageClassName: __NS__
