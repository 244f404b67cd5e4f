# For docker-compose.yml, whose DNS gives one address for each replica of a service.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: shunter # one job for each Shunter namespace
    dns_sd_configs:
      - names: [scheduler, worker, large-worker]
        type: A
        port: 9400
        refresh_interval: 15s
