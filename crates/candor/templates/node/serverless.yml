service: "{{service}}"

provider:
  name: kubeless
  runtime: nodejs22

functions:
  hello:
    handler: handler.hello
    events:
      - http:
          path: /hello
