# One broker, with Prometheus and Grafana:
#
#   docker compose -f grafana/compose.yaml up --build
#
# Kafka is at localhost:9092 from the host, and at ottla:9092 from other containers.
# The dashboard is at http://localhost:3000.
name: ottla

services:
  ottla:
    build: ..
    ports:
      - 127.0.0.1:9092:9092
      - 127.0.0.1:9404:9404
    volumes:
      - ottla:/var/lib/kafka/data

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - ./prometheus/targets/one-node.yaml:/etc/prometheus/targets.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ottla.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards:/etc/grafana/dashboards:ro

volumes:
  ottla:
  prometheus:
