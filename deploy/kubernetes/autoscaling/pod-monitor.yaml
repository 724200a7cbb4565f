apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: porecall
spec:
  jobLabel: app
  selector:
    matchLabels: {app: porecall}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      scheme: https
      authorization:
        credentials: {name: porecall, key: prometheus.token}
      tlsConfig:
        serverName: porecall
        ca:
          secret: {name: porecall, key: server.crt}
