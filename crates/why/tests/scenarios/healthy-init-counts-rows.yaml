# An init container works in a loop, and its progress looks like a host and port.
# target: pod/importer
# expect: Healthy
apiVersion: v1
kind: Pod
metadata: {name: importer}
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
    - name: load
      image: busybox
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -c
        - |
          n=100
          while [ $n -lt 400 ]; do echo "loaded row:$n"; n=$((n + 1)); sleep 1; done
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -c
        - |
          exec httpd -f -p 8080 -h /tmp
