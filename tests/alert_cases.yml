# For `promtool test rules`. Each case lists every alert that fires, so a false one fails it too.
rule_files: [../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a busy server, an idle one, a short restart and old faults raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="porecall",instance="busy"}', values: 1x20 0 1x20}
      - {series: 'porecall_queue_samples{instance="busy"}', values: 1000x40}
      - {series: 'porecall_queue_wait_seconds_count{instance="busy"}', values: 0+60x20 0+60x20}
      - {series: 'porecall_queue_wait_seconds_sum{instance="busy"}', values: 0+120x20 0+120x20}
      - {series: 'porecall_errors_total{instance="busy",cause="model"}', values: 7x20 0x20}
      - {series: 'porecall_queue_samples{instance="idle"}', values: 0x40}
      - {series: 'porecall_queue_wait_seconds_count{instance="idle"}', values: 9x40}
      - {series: 'porecall_queue_wait_seconds_sum{instance="idle"}', values: 90x40}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[40m])
        eval_time: 40m
        exp_samples: []

  - name: a server that has left service discovery is down
    promql_expr_test:
      - expr: &firing count by (alertname, instance, cause) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="PorecallDown"}', value: 1}]

  - name: each fault raises its own alert, for its own server
    interval: 1m
    input_series:
      - {series: 'up{job="porecall",instance="dead"}', values: 1x25 0x5}
      - {series: 'porecall_queue_samples{instance="stuck"}', values: 1000x30}
      - {series: 'porecall_queue_wait_seconds_count{instance="stuck"}', values: 0+60x24 1440x6}
      - {series: 'porecall_queue_wait_seconds_count{instance="slow"}', values: 0+60x30}
      - {series: 'porecall_queue_wait_seconds_sum{instance="slow"}', values: 0+360x30}
      - {series: 'porecall_errors_total{instance="a",cause="overloaded"}', values: 0x28 1 1}
      - {series: 'porecall_errors_total{instance="a",cause="model"}', values: 0x28 1 1}
      - {series: 'porecall_errors_total{instance="a",cause="token"}', values: 0x28 1 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PorecallDown",instance="dead"}', value: 1}
          - {labels: '{alertname="PorecallStalled",instance="stuck"}', value: 1}
          - {labels: '{alertname="PorecallBacklog",instance="slow"}', value: 1}
          - {labels: '{alertname="PorecallLiveWorkRefused",instance="a",cause="overloaded"}', value: 1}
          - {labels: '{alertname="PorecallSegmentsFailing",instance="a",cause="model"}', value: 1}
          - {labels: '{alertname="PorecallClientsRefused",instance="a",cause="token"}', value: 1}
