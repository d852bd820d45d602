# docs/kubernetes.md in ottla's repository explains these values.

image:
  # No image is published, so build one and push it to a registry of your own.
  repository: ottla
  # If empty, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The name of the StatefulSet and of the bootstrap Service. If empty, it is RELEASE-ottla, or just
# RELEASE if that contains "ottla". It cannot be changed later.
fullnameOverride: ""

# The number of nodes. Each is a broker, and its node id is the number in its pod's name.
replicas: 3
# How many of the first nodes are also controllers, 3 or 5. With fewer replicas than that, it is the
# largest odd number that fits.
voters: 3

# Broker settings by their Kafka names, such as `log.retention.ms: 3d`.
settings: {}
# Further environment variables, in the form of a container's `env`. A setting can refer to one as
# ${env:NAME}, which is how it gets a value from a Secret.
env: []

storage:
  size: 10Gi
  # If empty, the default StorageClass.
  className: ""

tls:
  # A Secret with the keys tls.crt, tls.key and ca.crt. It turns on TLS for every listener.
  secretName: ""
sasl:
  # A Secret with the keys node-password and admin-password. It turns on SCRAM for every listener,
  # and the authorizer.
  secretName: ""

# Access from outside Kubernetes, through one Service for each node.
external:
  # NodePort or LoadBalancer. If empty, there is no such access.
  type: ""
  # The host name or IP address at which clients reach each node, in the order of the node ids. With
  # NodePort it may be empty, and each node then advertises the address of its machine.
  hosts: []
  # With NodePort, node N has this port plus N.
  firstNodePort: 30092
  # With LoadBalancer, the networks that may connect.
  sourceRanges: []
  # For each Service. In a value, {id} stands for the node id and {host} for its entry in `hosts`.
  annotations: {}

# Whether each broker's rack is the zone of its machine, and the pods are spread over the zones. It
# needs Kubernetes 1.35, which gives each pod the label topology.kubernetes.io/zone.
racksFromZones: false

# Resources for the Prometheus Operator.
monitoring:
  podMonitor: false
  # ottla's alert rules, as a PrometheusRule. They cover every ottla that the Prometheus scrapes.
  alerts: false
  # The labels by which your Prometheus selects those two resources.
  labels: {}

# Whether a Job checks the new settings and the running cluster before an upgrade or a rollback.
upgradeCheck: true

resources:
  requests:
    cpu: 100m
    memory: 256Mi
# The chart adds what the restricted pod security level requires. On OpenShift, set fsGroup to null.
podSecurityContext:
  fsGroup: 1000
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
