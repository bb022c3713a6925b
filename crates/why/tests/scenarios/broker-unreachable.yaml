# Nothing runs behind a trigger's broker. This needs Candor's operator.
# target: natstrigger/orders
# expect: BrokerUnreachable
# mention: cannot be reached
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
