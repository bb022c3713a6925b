# A program prints a Secret's value, in colour, as it fails.
# target: pod/teller
# expect: ApplicationCrashed
# mention: ERROR login failed with REDACTED
apiVersion: v1
kind: Secret
metadata: {name: bank}
stringData: {PIN: not-a-real-pin}
---
apiVersion: v1
kind: Pod
metadata: {name: teller}
spec:
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -c
        - |
          printf "\033[31mERROR\033[0m login failed with %s\n" "$PIN"
          exit 1
      envFrom:
        - secretRef: {name: bank}
