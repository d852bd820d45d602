global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - alerts.yaml

scrape_configs:
  # The dashboard and the alerts treat each job as one cluster.
  - job_name: ottla
    file_sd_configs:
      # Each compose file mounts one of targets/ under this name.
      - files: [targets.yaml]
