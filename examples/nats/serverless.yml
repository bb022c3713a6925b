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
