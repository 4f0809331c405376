# Scrapes the example service. Put your own applications under `targets`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: support-assistant
    static_configs:
      - targets: ["127.0.0.1:8000"]
