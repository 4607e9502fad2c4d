# An example Prometheus configuration for pacer and its HAProxy. monitoring.md describes the metrics.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pacer
    static_configs:
      - targets: ["lb1:8000"]

  - job_name: haproxy
    static_configs:
      - targets: ["lb1:9090"]
    metric_relabel_configs:
      # Each spare backend has dozens of series, even while no app has it. The servers of those in use
      # keep theirs, and pacer has the totals of each service.
      - source_labels: [__name__, proxy]
        regex: haproxy_backend_.*;spare\..*
        action: drop
