# The workloads that the hook waits for, as `candor rollout status` names them.
workloads:
  - function/hello
# Candor's image. Without one, it is read from the operator, which takes the right to do so.
candorImage: ""
imagePullSecrets: []
