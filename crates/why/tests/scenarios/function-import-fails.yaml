# A trigger's Function cannot be imported. This needs Candor's operator.
# target: cronjobtrigger/nightly
# expect: ApplicationCrashed
# mention: ledger_tools
apiVersion: kubeless.io/v1beta1
kind: Function
metadata: {name: totals}
spec:
  runtime: python3.12
  handler: totals.run
  function: import ledger_tools
---
apiVersion: kubeless.io/v1beta1
kind: CronJobTrigger
metadata: {name: nightly}
spec: {function-name: totals, schedule: 0 3 * * *}
