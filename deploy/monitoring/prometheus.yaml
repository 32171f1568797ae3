# The rules and the dashboard rely on these job names. Leave out the jobs that you do not run.
# See docs/guide/operations.md for how to reach a hub's port, which is on loopback.
global:
  scrape_interval: 1m
  evaluation_interval: 1m

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: edgehub
    static_configs:
      - targets: ["127.0.0.1:10267"]
        # Every node has this address, so name the node.
        labels: { instance: edge-1 }
  - job_name: edgehub-controller
    static_configs:
      - targets: ["127.0.0.1:10271"]
  - job_name: edgehub-collector
    static_configs:
      - targets: ["127.0.0.1:10273"]
  - job_name: edgehub-gateway
    static_configs:
      # Scrape each replica, and not their Service.
      - targets: ["127.0.0.1:10275"]
