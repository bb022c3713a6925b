# An init container polls a Service whose selector is wrong, and never says that it waits.
# target: pod/ledger
# expect: InitWaiting
# mention: app=postgresql
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: postgresql}
  ports:
    - {port: 5432, targetPort: 8080}
---
apiVersion: v1
kind: Pod
metadata: {name: postgres, labels: {app: postgres}}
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
          exec httpd -f -p 8080 -h /tmp
---
apiVersion: v1
kind: Pod
metadata: {name: ledger}
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
    - name: gate
      image: busybox
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -c
        - |
          until timeout 2 wget -qO- http://db:5432 >/dev/null 2>&1; do
            echo "db:5432 not up yet, sleeping"; sleep 3
          done
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -c
        - |
          exec httpd -f -p 8080 -h /tmp
