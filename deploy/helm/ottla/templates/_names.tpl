{{/* 48 characters leave room for the suffixes of the other resources and of the pods' labels. */}}
{{- define "ottla.name" -}}
{{- $usual := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) }}
{{- .Values.fullnameOverride | default $usual | trunc 48 | trimSuffix "-" }}
{{- end }}

{{/* The domain of the pods' names. Each pod's DNS search path adds the Kubernetes cluster's own. */}}
{{- define "ottla.nodesDomain" -}}
{{ include "ottla.name" . }}-nodes.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "ottla.releaseLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Selects the nodes' pods, and not the pod of the upgrade check. */}}
{{- define "ottla.nodeLabels" -}}
{{ include "ottla.releaseLabels" . }}
app.kubernetes.io/component: node
{{- end }}

{{- define "ottla.labels" -}}
{{ include "ottla.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}
