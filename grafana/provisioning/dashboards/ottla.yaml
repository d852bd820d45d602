apiVersion: 1

providers:
  - name: ottla
    type: file
    options:
      path: /etc/grafana/dashboards
