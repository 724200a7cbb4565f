# Replicas follow the queues. It needs KEDA and the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [pod-monitor.yaml, scaled-object.yaml]
patches:
  - target: {kind: Deployment}
    patch: |-
      - {op: remove, path: /spec/replicas}  # Or each apply would undo the scaling.
