apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "ottla.name" . }}
  labels: {{- include "ottla.labels" . | nindent 4 }}
  annotations:
    {{- /* refusals.yaml compares the next upgrade with these. */}}
    ottla/security-protocol: {{ include "ottla.protocol" . }}
    ottla/storage-size: {{ .Values.storage.size }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "ottla.name" . }}-nodes
  # No node is ready until every voter has started. An upgrade still replaces one pod at a time.
  podManagementPolicy: Parallel
  # A restarted pod has a new address, and the cluster's DNS may give out the old one for 30 s.
  minReadySeconds: 30
  selector:
    matchLabels: {{- include "ottla.nodeLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "ottla.nodeLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "ottla.pod" . | nindent 6 }}
      # The time to hand over the leaderships and sync the logs.
      terminationGracePeriodSeconds: 120
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "ottla.nodeLabels" . | nindent 14 }}
        {{- if .Values.racksFromZones }}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "ottla.nodeLabels" . | nindent 14 }}
        # Spread the voters by themselves, or one zone of a larger cluster could get most of them.
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {{- include "ottla.nodeLabels" . | nindent 14 }}
            matchExpressions:
              - key: apps.kubernetes.io/pod-index
                operator: In
                values: {{ until (include "ottla.voters" . | int) | toStrings | toJson }}
        {{- end }}
      containers:
        - name: ottla
          {{- include "ottla.container" . | nindent 10 }}
          command: [bash, -c, {{ .Files.Get "files/start.sh" | quote }}, start]
          args:
            - serve
            {{- include "ottla.flags" . | trim | nindent 12 }}
          env:
            - name: NODE_INDEX
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            {{- include "ottla.env" . | nindent 12 }}
          ports:
            - {name: client, containerPort: 9092}
            - {name: controller, containerPort: 9093}
            - {name: broker, containerPort: 9094}
            {{- if .Values.external.type }}
            - {name: external, containerPort: 9095}
            {{- end }}
            - {name: http, containerPort: 9404}
          # A node is ready once its replicas are back in their ISRs, so an upgrade waits for that.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # /healthz responds while the node recovers its logs, and while it has no quorum.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
            {{- include "ottla.mounts" . | nindent 12 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
