{apiVersion: v1, kind: ServiceAccount, metadata: {name: the-account}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: the-claim}}
---
apiVersion: kubeless.io/v1beta1
kind: Function
metadata: {name: the-function}
spec:
  deployment:
    spec:
      template:
        spec:
          serviceAccountName: the-account
          imagePullSecrets: [{name: the-secret}]
          containers:
            - envFrom: [{secretRef: {name: the-secret}}, {configMapRef: {name: the-map}}]
              env: [{name: A, valueFrom: {secretKeyRef: {name: the-secret, key: a}}}]
          volumes:
            - {name: a, secret: {secretName: the-secret}}
            - {name: b, projected: {sources: [{configMap: {name: the-map}}]}}
            - {name: c, persistentVolumeClaim: {claimName: the-claim}}
---
apiVersion: kubeless.io/v1beta1
kind: HTTPTrigger
metadata: {name: route}
spec: {function-name: the-function, basic-auth-secret: the-secret, tls-secret: the-secret}
---
apiVersion: kubeless.io/v1beta1
kind: CronJobTrigger
metadata: {name: nightly}
spec: {function-name: the-function}
---
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: messages}
spec: {credentials-secret: the-secret}
---
apiVersion: machinelearning.seldon.io/v1
kind: SeldonDeployment
metadata: {name: the-model}
spec:
  predictors:
    - graph:
        envSecretRefName: the-secret
        children: [{envSecretRefName: the-secret, serviceAccountName: the-account}]
      componentSpecs:
        - spec: {initContainers: [{envFrom: [{configMapRef: {name: the-map}}]}]}
---
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: the-app}
spec:
  strategy:
    recreateParams:
      mid: {execNewPod: {env: [{name: A, valueFrom: {secretKeyRef: {name: the-secret, key: a}}}]}}
  template:
    spec: {volumes: [{name: a, configMap: {name: the-map}}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: scaler}
spec: {scaleTargetRef: {apiVersion: kubeless.io/v1beta1, kind: Function, name: the-function}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: front}
spec: {defaultBackend: {service: {name: the-model}}}
