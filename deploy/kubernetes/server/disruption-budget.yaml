apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: porecall
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: porecall}
