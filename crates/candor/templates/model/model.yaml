apiVersion: machinelearning.seldon.io/v1
kind: SeldonDeployment
metadata:
  name: "{{service}}"
spec:
  predictors:
    - name: main
      graph:
        name: scorer
        implementation: PYTHON_SERVER
        # A folder beside this file, or an s3://, gs://, https:// or pvc:// address.
        modelUri: model
        parameters:
          - {name: scale, type: FLOAT, value: "0.5"}
          # Rows come as lists, so nothing is installed. Remove this to get numpy arrays.
          - {name: numpy, type: BOOL, value: "false"}
