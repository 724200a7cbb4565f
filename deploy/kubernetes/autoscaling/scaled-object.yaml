apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: porecall
spec:
  scaleTargetRef: {name: porecall}
  minReplicaCount: 1  # With none, there would be no queue to measure.
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          policies: [{type: Pods, value: 2, periodSeconds: 120}]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # Seconds of queue wait in each second: the mean number of batches that are waiting. Unlike
        # the wait itself, that means the same for any model and device.
        query: sum(rate(porecall_queue_wait_seconds_sum{job="porecall"}[2m]))
        threshold: "1"  # For each replica.
