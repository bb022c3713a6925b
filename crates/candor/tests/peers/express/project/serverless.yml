service: peer
provider: {name: kubeless, runtime: nodejs}
functions:
  f: {handler: handler.main, timeout: 60}
