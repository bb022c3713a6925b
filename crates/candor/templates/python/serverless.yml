service: "{{service}}"

provider:
  name: kubeless
  runtime: python3.12

functions:
  hello:
    handler: handler.hello
    events:
      - http:
          path: /hello
