service: bench

provider:
  name: kubeless
  runtime: ${env:BENCH_RUNTIME}

functions:
  total:
    handler: handler.total
