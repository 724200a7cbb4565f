# Puts a model in the replicas' store. They see it without a restart.
apiVersion: batch/v1
kind: Job
metadata:
  name: porecall-models
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: download
          image: porecall:cpu
          command: [basecall-models, download, hac]
          resources:
            limits: {cpu: 1, memory: 4Gi}
          volumeMounts:
            - {name: models, mountPath: /models}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: porecall-models}
