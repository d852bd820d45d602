# Three nodes, with Prometheus and Grafana:
#
#   docker compose -f grafana/compose-cluster.yaml up --build
#
# Kafka is at 127.0.0.1:9092, :9093 and :9094 from the host, and at ottla-1:19092, ottla-2:19092 and
# ottla-3:19092 from other containers. The dashboard is at http://localhost:3000.
name: ottla-cluster

x-settings: &settings
  KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:19093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@ottla-1:19093,2@ottla-2:19093,3@ottla-3:19093

services:
  ottla-1:
    build: ..
    environment:
      <<: *settings
      KAFKA_NODE_ID: "1"
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://ottla-1:19092
    ports:
      - 127.0.0.1:9092:9092
      - 127.0.0.1:9404:9404
    volumes:
      - ottla-1:/var/lib/kafka/data

  ottla-2:
    build: ..
    environment:
      <<: *settings
      KAFKA_NODE_ID: "2"
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9093,INTERNAL://ottla-2:19092
    ports:
      - 127.0.0.1:9093:9092
      - 127.0.0.1:9405:9404
    volumes:
      - ottla-2:/var/lib/kafka/data

  ottla-3:
    build: ..
    environment:
      <<: *settings
      KAFKA_NODE_ID: "3"
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9094,INTERNAL://ottla-3:19092
    ports:
      - 127.0.0.1:9094:9092
      - 127.0.0.1:9406:9404
    volumes:
      - ottla-3:/var/lib/kafka/data

  prometheus:
    extends:
      file: compose.yaml
      service: prometheus
    volumes:
      - ./prometheus/targets/three-nodes.yaml:/etc/prometheus/targets.yaml:ro

  grafana:
    extends:
      file: compose.yaml
      service: grafana

volumes:
  ottla-1:
  ottla-2:
  ottla-3:
  prometheus:
