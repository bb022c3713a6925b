apiVersion: template.openshift.io/v1
kind: Template
metadata:
  name: shop
parameters:
  - name: GREETING
    value: Hello
  - name: IMAGE
    value: docker.io/library/busybox:stable
objects:
  - apiVersion: image.openshift.io/v1
    kind: ImageStream
    metadata:
      name: shop
    spec:
      tags:
        - name: latest
          from: {kind: DockerImage, name: "${IMAGE}"}
  - apiVersion: apps.openshift.io/v1
    kind: DeploymentConfig
    metadata:
      name: shop
    spec:
      replicas: 2
      triggers:
        - type: ConfigChange
        - type: ImageChange
          imageChangeParams:
            automatic: true
            containerNames: [web]
            from: {kind: ImageStreamTag, name: "shop:latest"}
      strategy:
        type: Rolling
        rollingParams:
          # Where a migration would go. If it fails, the old pods keep serving.
          pre:
            failurePolicy: Abort
            execNewPod:
              command: [sh, -c, 'echo "preparing to say $GREETING"']
      template:
        metadata:
          labels: {app: shop}
        spec:
          terminationGracePeriodSeconds: 5
          containers:
            - name: web
              env:
                - {name: GREETING, value: "${GREETING}"}
              command:
                - sh
                - -c
                - echo "$GREETING, world!" >/tmp/index.html && exec httpd -f -v -p 8080 -h /tmp
              readinessProbe:
                httpGet: {path: /, port: 8080}
                periodSeconds: 1
  - apiVersion: v1
    kind: Service
    metadata:
      name: shop
    spec:
      selector: {app: shop}
      ports:
        - port: 8080
