global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: shotpick
    dns_sd_configs:
      - {names: [shotpick], type: A, port: 8000}
