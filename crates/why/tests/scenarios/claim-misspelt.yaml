# The pod misspells its claim.
# target: pod/backup
# expect: ClaimMissing
# mention: archives
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: archive}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Mi}
---
apiVersion: v1
kind: Pod
metadata: {name: backup}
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
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: archives}
