# standalone: a Deployment behind a Service. sidecar: a container in the agent's own pods.
shape: standalone

image:
  repository: "" # Required: where you pushed the image that the Dockerfile builds.
  tag: "" # By default the chart's appVersion.
  digest: "" # In place of the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The sidecar's secrets by name, each a key of a Secret that exists. Only the sidecar mounts them.
# Add one for each Memory's connectionSecretRef, and for each setting that ends in _secret.
secrets:
  database: {name: memwarden, key: database}
  master-key: {name: memwarden, key: master-key}

# The configuration file. The chart adds the addresses, the folders and the database.
# It needs workloads.rules or auth.issuers, unless agent.identity is set.
# A standalone sidecar also needs tls, mesh or allow_plaintext: true.
config:
  log_format: json
  kubernetes:
    watch: true

# Each Memory's spec, by name. They become Memory resources, or a file if those aren't watched.
memories: {}
# The text of each .rego and data file, by name. A change is loaded without a restart.
policies: {}

# For shape: sidecar.
agent:
  # The name of the agent's container.
  container: agent
  # Who the pod's service account is, as a rule of workloads.rules without its id, such as
  # {org: acme, agent: support}. The agent then gets a token that only the sidecar accepts.
  identity: {}
  # With an image, the chart runs the agent. Without, it makes a patch for your own Deployment.
  image: ""
  # More keys of that container, such as args, env and resources.
  spec: {}

serviceAccount:
  create: true
  name: "" # By default the release's.
  annotations: {}

ports:
  grpc: 50051
  metrics: 9464
  health: 9465

# For one worker, which takes about 330 MB before its caches fill. Multiply by config.workers.
resources:
  requests: {cpu: 250m, memory: 384Mi}
  limits: {memory: 1Gi}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}

# For the sidecar and the migration, and never for the agent: certificates, for instance.
# In a patch, each volume's name must start with memwarden-.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Brings the home database up to date before an install or an upgrade changes any pod.
migration:
  enabled: true
  activeDeadlineSeconds: 1800
  podLabels: {}
  podAnnotations: {}

# The rest is for pods that the chart runs, and not for a patched Deployment.
replicas: 2
terminationGracePeriodSeconds: 40 # Keep it 30 above config.shutdown_grace.
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

service:
  headless: false # For clients that spread their calls over the pods themselves.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Who may call a standalone sidecar, and who may read the metrics. [] is nobody.
  clients:
    - podSelector: {}
  scrapers:
    - podSelector: {}
  # More rules, such as for the agent's own ports.
  ingress: []
  # With any rule here, the pods reach only that and DNS: list PostgreSQL and the API server.
  egress: []
