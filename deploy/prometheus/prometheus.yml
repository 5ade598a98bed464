global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # The rules and the dashboard select on this name.
  - job_name: hookway-relay
    static_configs:
      - targets: ["relay-1:9100", "relay-2:9100"]
