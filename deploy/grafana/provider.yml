apiVersion: 1
providers:
  - {name: porecall, type: file, options: {path: /etc/dashboards}}
