{{- $name := include "ottla.name" . -}}
# The bootstrap address for clients inside Kubernetes.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "ottla.labels" . | nindent 4 }}
spec:
  selector: {{- include "ottla.nodeLabels" . | nindent 4 }}
  ports:
    - {name: tcp-client, port: 9092, targetPort: client}
---
# Gives each pod the name that it advertises.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "ottla.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # The voters must find each other before they can become ready.
  publishNotReadyAddresses: true
  selector: {{- include "ottla.nodeLabels" . | nindent 4 }}
  ports:
    - {name: tcp-client, port: 9092, targetPort: client}
    - {name: tcp-controller, port: 9093, targetPort: controller}
    - {name: tcp-broker, port: 9094, targetPort: broker}
{{- with $external := .Values.external }}
{{- range $id := until (ternary (int $.Values.replicas) 0 (ne .type "")) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ $id }}-external
  labels: {{- include "ottla.labels" $ | nindent 4 }}
  {{- with $external.annotations }}
  annotations:
    {{- $host := "" }}
    {{- if $external.hosts }}{{ $host = index $external.hosts $id }}{{ end }}
    {{- range $key, $value := . }}
    {{ quote $key }}: {{ $value | replace "{id}" (toString $id) | replace "{host}" $host | quote }}
    {{- end }}
  {{- end }}
spec:
  type: {{ $external.type }}
  # A broker can lead partitions while it is not ready, and their clients have nowhere else to go.
  publishNotReadyAddresses: true
  {{- if and (eq $external.type "LoadBalancer") $external.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson $external.sourceRanges }}
  {{- end }}
  selector:
    {{- include "ottla.nodeLabels" $ | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ $id }}
  ports:
    - name: tcp-external
      port: 9095
      targetPort: external
      {{- if eq $external.type "NodePort" }}
      nodePort: {{ add $external.firstNodePort $id }}
      {{- end }}
{{- end }}
{{- end }}
