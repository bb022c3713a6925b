# A deleted claim is named by a pod that has completed.
# target: pvc/scratch
# expect: ClaimInUse
# mention: loader
# then: delete pvc/scratch --wait=false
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
              values: [node1]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: scratch}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Mi}
  storageClassName: __NS__
---
apiVersion: v1
kind: Pod
metadata: {name: loader}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, 'true']
      volumeMounts:
        - {name: data, mountPath: /data}
  restartPolicy: Never
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: scratch}
