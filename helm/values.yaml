# gateway: one gateway.
# tenants: a pod for each entry of `tenants`.
# hub:     the hub. It runs gateways as its children, or with `hub.podEach` passes requests to the pods of `tenants`.
mode: gateway

# The start of every object's name; by default the release's name.
fullnameOverride: ""

image:
  repository: muaz
  # By default the chart's appVersion, with `-db` on a database.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The one gateway's scope.
scope: local

# The address that browsers use, with any sub-path. In the mode `tenants` it holds {scope}.
publicUrl: ""

# With neither, state is kept in files on a volume.
store:
  # An address that holds no password, such as dynamodb://muaz.
  url: ""
  # An existing Secret with the key MUAZ_STORE.
  secret: ""

# An existing Secret for the gateway or the hub, whose keys become variables: MUAZ_MASTER_KEY, MUAZ_GATEWAY_TOKEN,
# MUAZ_AUTH_PROXY_SECRET. No tenant's pod gets it.
keysSecret: ""
# An existing Secret for every pod, such as ANTHROPIC_API_KEY.
envSecret: ""
# Variables for every pod, such as OTEL_EXPORTER_OTLP_ENDPOINT or HTTPS_PROXY.
env:
  MUAZ_LOG_FORMAT: json
# MUAZ_AUTH_* variables, for the gateway or the hub.
auth: {}

# In the shape of deploy/pins.yaml.
pins: {}
# What every scope starts with: the content of models.yaml and of mcp.json.
defaults:
  models: {}
  mcp: []

# For the pod of one gateway or one tenant. `landlock` also limits commands' ports, and refuses them without it.
sandbox: external

# - scope: user:alice
#   # A Secret with MUAZ_SCOPE_KEY, and perhaps MUAZ_GATEWAY_TOKEN. By default named as the tenant's Service is.
#   # On a database it must exist.
#   keysSecret: ""
#   # In place of `store.secret`, for a database login of its own.
#   storeSecret: ""
#   serviceAccountName: ""
tenants: []

# Each tenant as a Knative Service that scales to zero. It needs a database.
knative:
  enabled: false
  idle: 5m

hub:
  replicas: 1
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 10, cpuPercent: 70}
  # Serves only those in `tenants`, each in their own pod, even when that list is empty.
  podEach: false
  # Gateways that something else runs, such as http://muaz-{scope}.tenants.svc.
  upstream: ""
  idleSecs: 300
  # In each replica. Raise it together with the memory.
  maxLive: 100
  # For each tenant, with all its commands. Tenants at this limit together must fit the hub's memory.
  memoryMb: 1024
  maxProcesses: 256
  maxRequests: 1024
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}

# Of a gateway, a tenant or a Job.
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 1Gi}

# Claims for state and workspaces, which outlive the release. Without them, files go when a pod does.
persistence:
  enabled: true
  storageClass: ""
  # Several replicas of a hub with children need ReadWriteMany.
  accessMode: ReadWriteOnce
  dataSize: 2Gi
  workspaceSize: 10Gi

# How long running turns have to finish when a pod stops.
drainSeconds: 300

# The host and the path come from `publicUrl`.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

# Shuts out cloud metadata, and keeps tenants' pods from each other. The cluster's network plugin must enforce it.
networkPolicy:
  enabled: true
  # More rules, as for a credentials agent on a link-local address.
  egress: []
  # More rules for tenants' pods, as for a load balancer that calls pods from outside the cluster.
  ingress: []

# One-off Jobs: see docs/hosting/operations.md.
job:
  # doctor or purge-scope
  command: ""
  scope: ""
  # A purge only counts, unless this repeats the scope.
  confirm: ""

serviceAccountName: ""
# Set it to null where the cluster assigns one, as OpenShift does.
uid: 10001
podAnnotations: {}
# More of each pod's spec, such as nodeSelector, tolerations or runtimeClassName.
podSpec: {}
extraVolumes: []
extraVolumeMounts: []
