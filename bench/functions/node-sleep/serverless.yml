service: bench

provider:
  name: kubeless
  runtime: ${env:BENCH_RUNTIME}

functions:
  sleep:
    handler: handler.sleep
