# The registry sends a layer at about 1 MB/s, and the node's mirror reports how far it is.
# target: deployment/model
# expect: ImagePullSlow
# mention: of 500.0 MB at
# mirror: models.example=http://10.90.0.12:5073
apiVersion: v1
kind: Pod
metadata: {name: registry}
spec:
  terminationGracePeriodSeconds: 1
  hostNetwork: true
  nodeName: node2
  containers:
    - name: main
      image: python:3.12-slim
      imagePullPolicy: IfNotPresent
      command:
        - python
        - -c
        - |
          import hashlib, http.server, json, time
          def digest(data): return "sha256:" + hashlib.sha256(data).hexdigest()
          def describe(kind, name, size): return {"mediaType": OCI + kind, "digest": name, "size": size}
          OCI, LAYER, SIZE = "application/vnd.oci.image.", "sha256:" + "a" * 64, 500_000_000
          config = json.dumps({"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [LAYER]}}).encode()
          manifest = json.dumps({
              "schemaVersion": 2, "mediaType": OCI + "manifest.v1+json",
              "config": describe("config.v1+json", digest(config), len(config)),
              "layers": [describe("layer.v1.tar", LAYER, SIZE)],
          }).encode()
          class Registry(http.server.BaseHTTPRequestHandler):
              def do_HEAD(self):
                  body = manifest if "/manifests/" in self.path else config
                  self.send_response(200)
                  self.send_header("Content-Type", OCI + "manifest.v1+json")
                  self.send_header("Docker-Content-Digest", LAYER if LAYER in self.path else digest(body))
                  self.send_header("Content-Length", SIZE if LAYER in self.path else len(body))
                  self.end_headers()
                  return body
              def do_GET(self):
                  body = self.do_HEAD()
                  while LAYER in self.path:
                      self.wfile.write(bytes(100_000))
                      time.sleep(0.1)
                  self.wfile.write(body)
          http.server.ThreadingHTTPServer(("10.90.0.12", 5073), Registry).serve_forever()
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: model}
spec:
  selector: {matchLabels: {app: model}}
  template:
    metadata: {labels: {app: model}}
    spec:
      terminationGracePeriodSeconds: 1
      nodeName: node1
      initContainers:
        - name: wait
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, until nc 10.90.0.12 5073 < /dev/null; do sleep 1; done]
      containers:
        - {name: main, image: models.example/model:1}
