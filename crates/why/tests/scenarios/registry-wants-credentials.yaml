# The registry answers 401, and the pull secret does not exist.
# target: deployment/private
# expect: ImagePullDenied
# mention: shop-pull
apiVersion: v1
kind: Pod
metadata: {name: registry}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: python:3.12-slim
      imagePullPolicy: IfNotPresent
      command:
        - python
        - -u
        - -c
        - |
          import http.server, time
          class Registry(http.server.BaseHTTPRequestHandler):
              def do_HEAD(self):
                  self.send_response(401)
                  self.end_headers()
              do_GET = do_HEAD
          http.server.ThreadingHTTPServer(("127.0.0.1", 5071), Registry).serve_forever()
  hostNetwork: true
  nodeName: node2
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: private}
spec:
  selector:
    matchLabels: {app: private}
  template:
    metadata:
      labels: {app: private}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: 127.0.0.1:5071/shop:1
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - |
              echo ok > /tmp/index.html
              echo "listening on :8080"
              exec httpd -f -p 8080 -h /tmp
      nodeName: node2
      hostNetwork: true
      initContainers:
        - name: wait
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, until nc 127.0.0.1 5071 < /dev/null; do sleep 1; done]
      imagePullSecrets:
        - {name: shop-pull}
