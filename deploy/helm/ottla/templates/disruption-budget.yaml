apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "ottla.name" . }}
  labels: {{- include "ottla.labels" . | nindent 4 }}
spec:
  # Any two brokers may share a partition, which needs two of its three replicas to take writes.
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ottla.nodeLabels" . | nindent 6 }}
