# With a broker on this machine (`nats-server`):
#
#   candor run examples/nats
#   candor trigger nats publish --url nats://127.0.0.1:4222 --topic orders.created --message '{"id": 7}'
#
# On a cluster, the broker is that of the setting nats-url. See docs/messages.md.
service: orders

provider:
  name: kubeless
  runtime: python3.12

functions:
  ship:
    handler: handler.ship
    events:
      - trigger:
          queue: nats
          topic: orders.created
