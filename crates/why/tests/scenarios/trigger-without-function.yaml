# Only Candor's operator knows that the trigger's Function is missing.
# target: httptrigger/hook
# expect: FunctionMissing
# mention: receipts
apiVersion: kubeless.io/v1beta1
kind: HTTPTrigger
metadata: {name: hook}
spec: {function-name: receipts, host-name: hook.example.com}
