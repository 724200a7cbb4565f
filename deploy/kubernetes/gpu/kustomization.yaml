# One GPU for each replica. It needs NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - {name: porecall, newTag: cuda}
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: porecall
      spec:
        strategy:
          rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # There may be no GPU to spare.
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: server
                resources:
                  limits: {nvidia.com/gpu: 1, memory: 16Gi}
