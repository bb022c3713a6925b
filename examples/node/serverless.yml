service: hello-node

provider:
  name: kubeless
  runtime: nodejs22

functions:
  greet:
    handler: handler.greet
    events:
      - http:
          path: /greet
