apiVersion: v2
name: ottla
description: A small, fast broker that speaks the Kafka protocol
type: application
version: 0.1.0
appVersion: 0.1.0
# A pod takes its node id from the label apps.kubernetes.io/pod-index, which came with 1.28.
kubeVersion: ">=1.28.0-0"
keywords: [kafka, broker, streaming]
