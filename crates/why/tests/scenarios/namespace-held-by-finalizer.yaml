# An object in the deleted namespace has a finalizer that nothing removes.
# target: namespace/__NS__
# expect: FinalizerUnhandled
# mention: example.com/archive
# then: delete namespace __NS__ --wait=false
apiVersion: v1
kind: ConfigMap
metadata:
  name: ledger
  finalizers: [example.com/archive]
