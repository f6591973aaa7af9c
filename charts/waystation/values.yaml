image:
  repository: waystation
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# For every pod, as [{name: my-registry}].
imagePullSecrets: []

crds:
  # Set to false for every hub in a cluster but the first.
  install: true

# The spec of the hub's DispatchSettings, such as {errorRetry: 1h}. Empty: the chart creates none.
# Otherwise a new hub answers 503 until these settings have reached it.
# `kubectl explain dispatchsettings.spec` lists the fields.
# History is on by default. To keep bodies for `waystation resend`, and a field to search by:
#   settings:
#     history: {retention: 7d, size: 2Gi, bodies: true, fields: {order: {json: /order/id}}}
settings: {}

# Destinations to create in the hub's namespace, as name: spec.
#   billing:
#     url: https://billing.example.internal/events
destinations: {}

# Other namespaces whose Destinations count. They must exist. The operator can read their Secrets.
# Each needs an entry that says what it is given:
#   settings:
#     tenants:
#       - {namespace: "*", senders: [shop], whenFull: Drop, storage: 5Gi, destinations: 50}
watchNamespaces: []

rbac:
  # Add the two resources to the built-in view, edit and admin roles, and the rights to read and fix messages to the last two.
  aggregate: true

signIn:
  # Let people use the commands and the console with their own kubeconfig. RBAC decides what each may see and do.
  # It needs an admission policy, so it is on unless nats.admissionPolicy is false.
  # enabled: true
  # The groups whose members may sign in. Signing in gives no right by itself.
  groups: ["system:authenticated"]

log:
  # error, warn, info, debug or trace
  level: info
  # json or text
  format: json

# OpenTelemetry traces, from ingest and the dispatchers.
tracing:
  # A collector's OTLP/HTTP address, such as http://otel-collector.monitoring:4318. Empty turns traces off.
  endpoint: ""
  # Other OTEL_* variables, written as a container's env: [{name: OTEL_TRACES_SAMPLER, value: parentbased_always_off}].
  env: []

# For every pod. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# `operator`, `ingest`, `dispatcher` and `nats` each also take podLabels, podAnnotations,
# nodeSelector, tolerations, affinity, topologySpreadConstraints, priorityClassName and extraEnv.
# Any flag can be set through extraEnv: [{name: WAYSTATION_MAX_CONNECTIONS, value: "8192"}].
operator:
  # A second replica is a standby. Delivery goes on while no operator runs.
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}

ingest:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  # Bodies in flight in one pod. At most half of the memory limit.
  bodyMemory: 128Mi
  # A stopping pod serves this much longer, while load balancers learn that it is going.
  shutdownDelaySeconds: 5
  # How long a connection is kept between requests. Keep it above the idle timeout of the proxy in front.
  idleTimeoutSeconds: 120
  service:
    type: ClusterIP
    port: 8080
    # kubernetes.io/h2c has a gateway speak HTTP/2 to ingest.
    appProtocol: http
    annotations: {}
  ingress:
    enabled: false
    className: ""
    host: ""
    path: /
    # A kubernetes.io/tls Secret for the host.
    tlsSecret: ""
    annotations: {}
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # Per cent of resources.requests.cpu.
    targetCPUUtilization: 80

dispatcher:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 768Mi}
  # Bodies kept in memory by one pod. At most half of the memory limit.
  bodyMemory: 256Mi
  # How long a stopping pod waits for its requests. Keep it above the longest destination timeout.
  shutdownTimeoutSeconds: 35
  # Log a line for each attempt.
  deliveryLog: false
  # Send deliveries through this HTTP proxy. The operator fetches issuers' keys through it too.
  proxy: ""
  # Hosts, domains and CIDRs that skip the proxy, such as [.svc, 10.0.0.0/8].
  noProxy: []

nats:
  # false: use the server named in `external`.
  enabled: true
  image:
    repository: nats
    # 2.15 or later. A cluster's store is repaired after a power cut only if this names a 2.15.
    tag: 2.15.1
    pullPolicy: IfNotPresent
  # 1, or 3 and more. A hub cannot move between one node and a cluster.
  replicas: 3
  # Create a ValidatingAdmissionPolicy, by which the cluster itself refuses that move.
  admissionPolicy: true
  # Copies of each queue. Unset: 3, or 1 on one node. An external server needs it set.
  streamReplicas: null
  # Begins the name of every stream. Hubs that share a NATS account need one each.
  streamPrefix: WS
  storage:
    # Of each node's volume. Nine tenths of it go into the pool that the queues grow from.
    size: 50Gi
    # Empty: the cluster's default.
    className: ""
  # The bundled NATS writes to disk before each acknowledgement (sync_interval: always).
  # false is faster, but a power cut can then lose the last two minutes.
  syncAlways: true
  # The tag of the hub's image that repairs a cluster's store before NATS starts. Empty: image.tag, which Helm
  # then keeps until NATS restarts for another reason. Argo CD and `helm template` cannot keep it, so set it
  # there, or each new image.tag restarts NATS.
  repairTag: ""
  # At least the settings' ingest.maxBodySize plus 128Ki.
  maxPayload: 8Mi
  resources:
    requests: {cpu: 200m, memory: 512Mi}
    limits: {memory: 2Gi}
  # With neither of these, a random password is made once, in the Secret <release>-nats-auth.
  # A password has 16 or more of A-Z a-z 0-9 . _ ~ -
  auth:
    password: ""
    # A Secret with the entry `password`.
    existingSecret: ""
  external:
    # NATS 2.15 or later. One or more, comma-separated: nats://host:4222 or tls://host:4222.
    url: ""
    # The JetStream domain, if the server that `url` names reaches JetStream through one, as a leafnode does.
    domain: ""
    auth:
      # none, or what the Secret holds: password (entries `user` and `password`),
      # token (`token`), nkey (`nkey`, a seed) or creds (`creds`, a credentials file).
      method: none
      secret: ""
    tls:
      # A Secret with the entry ca.crt. Empty: the system's roots.
      caSecret: ""
      # A kubernetes.io/tls Secret.
      clientCertificateSecret: ""

networkPolicy:
  # Only the hub's own pods may reach the bundled NATS, and only `metricsFrom` its monitoring port.
  nats: true
  # Limits incoming connections to all of the hub's pods, and to NATS whatever `nats` says.
  enabled: false
  # NetworkPolicy peers that may post messages. Empty: anyone.
  ingestFrom: []
  # NetworkPolicy peers that may read metrics. Empty: anyone, but nobody may read NATS's.
  metricsFrom: []

monitoring:
  # The prometheus.io/* annotations on pods.
  scrapeAnnotations: true
  podMonitor:
    enabled: false
    interval: 30s
    # Labels by which your Prometheus selects PodMonitors.
    labels: {}
  alerts:
    # Create a PrometheusRule.
    enabled: false
    # Labels by which your Prometheus selects PrometheusRules.
    labels: {}
    # Alerts to leave out, by name.
    disabled: []
    # Where your copy of docs/reference/alerts.md is served. Gives each alert a runbook_url.
    runbookUrl: ""
  dashboard:
    # Create a ConfigMap for Grafana's dashboard sidecar.
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
