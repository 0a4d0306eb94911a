apiVersion: 1
providers:
  - {name: shotpick, type: file, options: {path: /etc/grafana/dashboards}}
