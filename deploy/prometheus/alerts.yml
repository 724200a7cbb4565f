# They expect the servers under job="porecall". tests/alert_cases.yml holds their tests.
groups:
  - name: porecall
    rules:
      - alert: PorecallDown
        expr: up{job="porecall"} == 0 or absent(up{job="porecall"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A server does not answer. Clients with no other stop after 5 minutes.

      - alert: PorecallStalled
        expr: porecall_queue_samples > 0 and rate(porecall_queue_wait_seconds_count[2m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Work is waiting, but no batch starts. Restart the server; nothing is lost.

      - alert: PorecallBacklog
        expr: >-
          rate(porecall_queue_wait_seconds_sum[5m]) / rate(porecall_queue_wait_seconds_count[5m]) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Batches wait over 5 s. Clients are being slowed, so add a GPU or a replica.

      - alert: PorecallLiveWorkRefused
        expr: increase(porecall_errors_total{cause="overloaded"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Adaptive sampling is missing decisions, as the server cannot keep up.

      - alert: PorecallSegmentsFailing
        expr: increase(porecall_errors_total{cause=~"invalid|model|other"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Segments fail ({{ $labels.cause }}). The client's log says why."

      - alert: PorecallClientsRefused
        expr: increase(porecall_errors_total{cause=~"token|full|malformed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Calls are refused ({{ $labels.cause }})."
