{{- /* This file makes no resource. It stops an install or an upgrade that would not work. */}}
{{- $name := include "ottla.name" . }}
{{- $kubectl := printf "kubectl -n %s" .Release.Namespace }}

{{- $fixed := include "ottla.fixedSettings" . | fromYaml | keys }}
{{- $fixed = concat $fixed (list "node.id" "broker.id" "process.roles" "listeners" "advertised.listeners" "log.dir") }}
{{- $fixed = concat $fixed (list "controller.quorum.bootstrap.servers" "controller.quorum.auto.join.enable") }}
{{- if .Values.racksFromZones }}
{{- $fixed = append $fixed "broker.rack" }}
{{- end }}
{{- range $setting, $value := .Values.settings }}
{{- if has $setting $fixed }}
{{- fail (printf "The chart sets %s itself, so remove it from `settings`." $setting) }}
{{- end }}
{{- $isSecret := regexMatch `(password|jaas\.config|keystore\.key|secret(\.access)?(\.key)?)$` $setting }}
{{- if and $isSecret (not (regexMatch `^\$\{[^}]+\}$` (toString $value))) }}
{{- fail (printf "Whoever may read pods could read %s. Give `env` a variable from a Secret, and set the setting to ${env:NAME}." $setting) }}
{{- end }}
{{- end }}

{{- with .Values.external }}
{{- $needsHosts := or (eq .type "LoadBalancer") (and .type .hosts) }}
{{- if and $needsHosts (lt (len .hosts) (int $.Values.replicas)) }}
{{- fail (printf "external.hosts has %d entries, and needs one for each of the %d nodes." (len .hosts) (int $.Values.replicas)) }}
{{- end }}
{{- if and (eq .type "LoadBalancer") (not $.Values.sasl.secretName) (not .sourceRanges) }}
{{- fail "A load balancer may be open to the internet. Set sasl.secretName, or name the networks that may connect in external.sourceRanges." }}
{{- end }}
{{- end }}

{{- /* `lookup` finds nothing under `helm template`, so the rest applies only where Helm itself upgrades. */}}
{{- range $live := (lookup "apps/v1" "StatefulSet" .Release.Namespace "").items }}
{{- $labels := $live.metadata.labels | default dict }}
{{- $isOttla := eq (get $labels "app.kubernetes.io/name") $.Chart.Name }}
{{- if and $isOttla (eq (get $labels "app.kubernetes.io/instance") $.Release.Name) }}

{{- if ne $live.metadata.name $name }}
{{- fail (printf "Renaming %s to %s would start an empty cluster on new volumes. Keep fullnameOverride as it was." $live.metadata.name $name) }}
{{- end }}

{{- $claim := (first $live.spec.volumeClaimTemplates).spec }}
{{- $recorded := $live.metadata.annotations }}
{{- $orphan := printf "run `%s delete statefulset %s --cascade=orphan`, which leaves the pods running, and repeat this upgrade." $kubectl $name }}
{{- $size := get $recorded "ottla/storage-size" }}
{{- if ne $size $.Values.storage.size }}
{{- fail (printf "Kubernetes cannot change a StatefulSet's storage.size, which is %s. Enlarge each claim data-%s-N with `kubectl edit pvc`, %s" $size $name $orphan) }}
{{- end }}
{{- if ne ($claim.storageClassName | default "") $.Values.storage.className }}
{{- fail (printf "Kubernetes cannot change storage.className of existing volumes. To change it for new ones, %s" $orphan) }}
{{- end }}

{{- $before := get $recorded "ottla/security-protocol" }}
{{- $after := include "ottla.protocol" $ }}
{{- if and (ne $before $after) (gt (max $live.spec.replicas $.Values.replicas) 1) }}
{{- fail (printf "Nodes on %s and on %s cannot reach each other, so this change needs a stop of all nodes. Run `%s delete statefulset %s --cascade=foreground`, which keeps the volumes, and repeat this upgrade." $before $after $kubectl $name) }}
{{- end }}

{{- end }}
{{- end }}
