{{/* The number of voters: the largest odd number that `voters` and `replicas` allow. */}}
{{- define "ottla.voters" -}}
{{- $most := min .Values.voters .Values.replicas }}
{{- sub $most (mod (add1 $most) 2) }}
{{- end }}

{{/* The security protocol of every listener. */}}
{{- define "ottla.protocol" -}}
{{ if .Values.sasl.secretName }}SASL_{{ end }}{{ if .Values.tls.secretName }}SSL{{ else }}PLAINTEXT{{ end }}
{{- end }}

{{/* The settings that all nodes share and that the value `settings` cannot change, as YAML. */}}
{{- define "ottla.fixedSettings" -}}
{{- $protocol := include "ottla.protocol" . }}
{{- $voters := list }}
{{- range until (include "ottla.voters" . | int) }}
{{- $voters = append $voters (printf "%d@%s-%d.%s:9093" . (include "ottla.name" $) . (include "ottla.nodesDomain" $)) }}
{{- end }}
log.dirs: /var/lib/kafka/data
http.listen: ":9404"
controller.quorum.voters: {{ join "," $voters }}
controller.listener.names: CONTROLLER
inter.broker.listener.name: BROKER
listener.security.protocol.map: {{ replace "*" $protocol "CLIENT:*,CONTROLLER:*,BROKER:*,EXTERNAL:*" }}
{{- if .Values.tls.secretName }}
ssl.keystore.location: /etc/ottla/tls/tls.crt
ssl.truststore.location: /etc/ottla/tls/ca.crt
{{- end }}
{{- if eq $protocol "SSL" }}
# Without SASL, the nodes know each other by their certificate.
listener.name.controller.ssl.client.auth: required
listener.name.broker.ssl.client.auth: required
{{- end }}
{{- if .Values.sasl.secretName }}
sasl.jaas.config: ${dir:/tmp:jaas}
sasl.mechanism.controller.protocol: SCRAM-SHA-512
sasl.mechanism.inter.broker.protocol: SCRAM-SHA-512
listener.name.controller.sasl.enabled.mechanisms: SCRAM-SHA-512
listener.name.broker.sasl.enabled.mechanisms: SCRAM-SHA-512
authorizer.class.name: org.apache.kafka.metadata.authorizer.StandardAuthorizer
{{- end }}
{{- end }}

{{/*
The settings that all nodes share, as a list of ottla's flags. They are in the pod's template and not
in a ConfigMap, so a pod that restarts during an upgrade keeps the settings of its own revision.
*/}}
{{- define "ottla.flags" -}}
{{- $settings := include "ottla.fixedSettings" . | fromYaml }}
{{- if .Values.sasl.secretName }}
{{- $_ := set $settings "sasl.enabled.mechanisms" "SCRAM-SHA-512,SCRAM-SHA-256" }}
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- /* Helm reads each number as a float, and would print 604800000 as 6.048e+08. */}}
{{- $_ := set $settings $name (ternary $value (toJson $value) (kindIs "string" $value)) }}
{{- end }}
{{- if .Values.sasl.secretName }}
{{- $users := list "User:node" "User:admin" (get $settings "super.users") | compact }}
{{- $_ := set $settings "super.users" (join ";" $users) }}
{{- end }}
{{- range $name, $value := $settings }}
{{- /* Kubernetes expands $(NAME) in an argument, and turns $$ into $. */}}
- {{ printf "--set=%s=%s" $name $value | replace "$" "$$" | replace "$${" "${" | quote }}
{{- end }}
{{- end }}
