apiVersion: 1
providers:
  - name: Hookway
    type: file
    options:
      path: /etc/grafana/dashboards
