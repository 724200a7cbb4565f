# Basecalls the claim `archive` into the claim `calls`, one file for each shard.
apiVersion: batch/v1
kind: Job
metadata:
  name: porecall-archive
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 4
  backoffLimitPerIndex: 5  # Each retry resumes.
  podReplacementPolicy: Failed  # Never two pods on one output.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Wrong usage, or finished with some reads failed: a retry would end the same way.
      - action: FailIndex
        onExitCodes: {containerName: client, operator: In, values: [2, 3]}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: client
          image: porecall:client
          args:
            - --shard=$(JOB_COMPLETION_INDEX)/N
            - /archive
            - --output=/calls/shard-$(JOB_COMPLETION_INDEX).bam
            - --summary=/calls/shard-$(JOB_COMPLETION_INDEX).tsv
            - --server=porecall:50051
            - --access=/access/archive.access
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: archive, mountPath: /archive, readOnly: true}
            - {name: calls, mountPath: /calls}
            - {name: access, mountPath: /access, readOnly: true}
      volumes:
        - name: archive
          persistentVolumeClaim: {claimName: archive, readOnly: true}
        - name: calls
          persistentVolumeClaim: {claimName: calls}
        - name: access
          secret:
            secretName: porecall
            defaultMode: 0440
            items: [{key: archive.access, path: archive.access}]
