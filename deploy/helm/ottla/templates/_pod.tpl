{{/* The parts that a node's pod shares with the pod of the upgrade check. */}}

{{- define "ottla.pod" -}}
automountServiceAccountToken: false
# A Service named kafka or ottla would add variables that look like settings.
enableServiceLinks: false
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* Otherwise each start would wait for a change of the group of every segment file. */}}
{{- $_ := set $restricted "fsGroupChangePolicy" "OnRootMismatch" }}
securityContext: {{- mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toYaml | nindent 2 }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
volumes:
  - name: tmp
    emptyDir: {medium: Memory, sizeLimit: 16Mi}
  {{- range $name := list "tls" "sasl" }}
  {{- with (get $.Values $name).secretName }}
  - name: {{ $name }}
    secret: {secretName: {{ quote . }}, defaultMode: 0440}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "ottla.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "ottla.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- range $name := list "tls" "sasl" }}
{{- if (get $.Values $name).secretName }}
- {name: {{ $name }}, mountPath: /etc/ottla/{{ $name }}, readOnly: true}
{{- end }}
{{- end }}
{{- end }}

{{/* The variables that files/start.sh reads, other than NODE_INDEX. */}}
{{- define "ottla.env" -}}
{{- $name := include "ottla.name" . }}
{{- $domain := include "ottla.nodesDomain" . }}
{{- $servers := list }}
{{- range until (include "ottla.voters" . | int) }}
{{- $servers = append $servers (printf "%s-%d.%s:9094" $name . $domain) }}
{{- end -}}
- {name: STATEFUL_SET, value: {{ quote $name }}}
- {name: NODES_DOMAIN, value: {{ quote $domain }}}
- {name: VOTERS, value: {{ include "ottla.voters" . | quote }}}
- {name: ADMIN_SERVERS, value: {{ join "," $servers | quote }}}
- {name: SECURITY_PROTOCOL, value: {{ include "ottla.protocol" . }}}
{{- with .Values.external }}
{{- if .type }}
- {name: EXTERNAL_TYPE, value: {{ .type }}}
- {name: EXTERNAL_HOSTS, value: {{ join " " .hosts | quote }}}
- {name: EXTERNAL_PORT, value: {{ eq .type "NodePort" | ternary .firstNodePort 9095 | quote }}}
- name: MACHINE_ADDRESS
  valueFrom: {fieldRef: {fieldPath: status.hostIP}}
{{- end }}
{{- end }}
{{- if .Values.racksFromZones }}
- name: ZONE
  valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}
