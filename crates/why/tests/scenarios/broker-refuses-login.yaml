# A stand-in answers as NATS does to a client with no credentials. This needs Candor's operator.
# target: natstrigger/orders
# expect: BrokerRefused
# mention: credentials-secret
apiVersion: kubeless.io/v1beta1
kind: Function
metadata: {name: ship}
spec:
  runtime: python3.12
  handler: ship.run
  function: "def run(event: dict, context: dict) -> None: pass"
---
apiVersion: kubeless.io/v1beta1
kind: NATSTrigger
metadata: {name: orders}
spec:
  topic: orders.created
  functionSelector: {matchLabels: {function: ship}}
  url: nats://broker.__NS__.svc:4222
---
apiVersion: v1
kind: Service
metadata: {name: broker}
spec: {selector: {app: broker}, ports: [{port: 4222}]}
---
apiVersion: v1
kind: Pod
metadata: {name: broker, labels: {app: broker}}
spec:
  terminationGracePeriodSeconds: 0
  containers:
    - name: broker
      image: python:3.12-slim
      command:
        - python
        - -c
        - |
          import socket
          server = socket.create_server(("", 4222))
          while True:
              client, _ = server.accept()
              client.sendall(b'INFO {"auth_required": true}\r\n')
              client.recv(4096)
              client.sendall(b"-ERR 'Authorization Violation'\r\n")
