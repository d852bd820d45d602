{{- $labels := merge (include "ottla.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "ottla.name" . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "ottla.nodeLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      relabelings:
        # The dashboard and the alerts take each job whose name begins with ottla for one cluster.
        - action: replace
          targetLabel: job
          replacement: ottla/{{ .Release.Namespace }}/{{ include "ottla.name" . }}
        # A pod's name outlasts a restart, and its address does not.
        - action: replace
          targetLabel: instance
          sourceLabels: [__meta_kubernetes_pod_name]
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "ottla.name" . }}
  labels: {{- toYaml $labels | nindent 4 }}
{{- /* files/alerts.yaml is a link to the rules in grafana/, which `helm package` follows. */}}
spec:
  groups: {{- (.Files.Get "files/alerts.yaml" | fromYaml).groups | required "files/alerts.yaml has no rules. It must be a symbolic link." | toYaml | nindent 4 }}
{{- end }}
