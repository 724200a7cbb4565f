# One copy for all replicas. Imports on unlike processors could differ in their fingerprints.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: porecall-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Gi}
