# The registry announces a manifest, and never sends it.
# target: pod/model
# expect: ImagePullSlow
# mention: model:1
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
                  self.send_response(200)
                  self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
                  self.send_header("Docker-Content-Digest", "sha256:" + "a" * 64)
                  self.send_header("Content-Length", "500")
                  self.end_headers()
                  time.sleep(600 * (self.command == "GET"))
              do_GET = do_HEAD
          http.server.ThreadingHTTPServer(("127.0.0.1", 5072), Registry).serve_forever()
  hostNetwork: true
  nodeName: node2
---
apiVersion: v1
kind: Pod
metadata: {name: model}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: 127.0.0.1:5072/model:1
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
      command: [sh, -c, until nc 127.0.0.1 5072 < /dev/null; do sleep 1; done]
