{{- if .Values.upgradeCheck }}
# Helm changes nothing unless this Job succeeds. It runs the new image with the new settings.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "ottla.name" . }}-check
  labels: {{- include "ottla.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      {{- $labels := set (include "ottla.releaseLabels" . | fromYaml) "app.kubernetes.io/component" "upgrade-check" }}
      labels: {{- merge $labels .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "ottla.pod" . | nindent 6 }}
      restartPolicy: Never
      {{- with (.Values.affinity | default dict).nodeAffinity }}
      affinity:
        nodeAffinity: {{- toYaml . | nindent 10 }}
      {{- end }}
      containers:
        - name: check
          {{- include "ottla.container" . | nindent 10 }}
          {{- /* start.sh ends in exec, so it gets a subshell. */}}
          {{- $script := printf "set -e\n(\n%s) >/dev/null\n%s" (.Files.Get "files/start.sh") (.Files.Get "files/check-cluster.sh") }}
          command: [bash, -c, {{ quote $script }}, check]
          args:
            - config
            - check
            {{- include "ottla.flags" . | trim | nindent 12 }}
          env:
            - {name: NODE_INDEX, value: "0"}
            - {name: REPLICAS, value: {{ quote .Values.replicas }}}
            - {name: NAMESPACE, value: {{ quote .Release.Namespace }}}
            {{- include "ottla.env" . | nindent 12 }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {cpu: 500m, memory: 256Mi}
          volumeMounts: {{- include "ottla.mounts" . | nindent 12 }}
{{- end }}
