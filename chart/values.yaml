# The image that you built from the Dockerfile.
image: gangline:0.1.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# One replica is the leader, and the others stand by. With `shadow`, at most one runs.
replicas: 2

# Only watch and report, with no permission to write to the cluster.
shadow: false

# The settings of `serve`, as in docs/serve.md. The chart adds addresses and paths.
config:
  schedulerNames: [gangline]
  logFormat: json
  # To find idle GPUs, as in docs/idle.md:
  # prometheus: http://prometheus-operated.monitoring:9090
  # Stop users from posing as others, except the trusted users and `group:NAME`s; see docs/users.md.
  # verifyUsers: true
  # trustedSubmitters: ["system:serviceaccount:ci:runner"]
  # Post each job's start, eviction and end, as in docs/stories.md.
  # notifyUrl: https://hooks.example.com/gpus
  # How many log lines to keep from each stopped pod. This grants permission to read pods' logs.
  # 0 keeps none, and drops that permission.
  # keptLogLines: 100

# Run Volcano's Jobs, which grants permission to create pods, and to read and write Secrets.
# It is on whenever `volcano` is among the scheduler names.
volcanoJobs: false

# Read the ConfigMaps of `volcano-system`, to find Volcano's settings under any release name.
# It is on whenever Helm sees that namespace.
volcanoSettings: false

admission:
  # Dry-run a job's pods, to see what admission changes in them. RBAC has no verb for that, so this
  # grants permission to create pods in every namespace that Gangline serves. Whoever can create a
  # pod can read that namespace's Secrets, so an admission policy refuses all but dry runs,
  # unless Gangline runs Volcano's Jobs.
  dryRun: true

autoscaling:
  # Ask a node autoscaler for the nodes that waiting jobs need. This grants permission to patch
  # nodes, and to create placeholder pods and ProvisioningRequests in Gangline's own namespace.
  enabled: true

# Record the scheduling history on a volume, for `gangline usage` and replays.
history:
  enabled: false
  # If empty, the chart creates a PersistentVolumeClaim that outlives the release.
  # Two replicas need ReadWriteMany.
  existingClaim: ""
  size: 20Gi
  accessMode: ReadWriteMany
  storageClass: ""

# Refuse GPU pods that would bypass the queues because Gangline does not schedule them.
forbidBypass:
  enabled: false
  # Gangline's own namespace is always exempt.
  exemptNamespaces:
    - kube-system
    - gpu-operator
    - gpu-operator-resources
    - nvidia-gpu-operator
    - nvidia-device-plugin
    - nvidia-dra-driver-gpu
    - dra-driver-nvidia-gpu
  # Device plugins and drivers are DaemonSets. If they are exempt, anyone who may create a
  # DaemonSet can bypass the queues.
  exemptDaemonSets: true

# The pods' ports, on both IPv4 and IPv6. The API server calls `api` and `webhook`.
ports:
  http: 8642
  api: 8643
  webhook: 9443
# Turn this on if the API server cannot reach pod IPs.
hostNetwork: false

# The certificate for the `api` and `webhook` ports. Without `existingSecret` or `certManager`, the
# first pod generates one.
tls:
  # A Secret with tls.crt, tls.key and ca.crt, for the name gangline.NAMESPACE.svc.
  existingSecret: ""
  certManager:
    enabled: false
    # Such as {kind: ClusterIssuer, name: internal}. If empty, the chart creates an Issuer.
    issuerRef: {}

# Who may reach `serve` through the API server, as the `gangline` commands do.
# `serve` still checks each caller's token.
callers:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}

# Who may submit and manage jobs, and where. Each namespace must exist, and gets the Role
# `gangline-researcher`. For example:
#   - {namespace: vision, subjects: [{kind: Group, name: vision-team}]}
researchers: []

# An Ingress for the dashboard and its API.
ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  # The Secret with the certificate of the host.
  tlsSecret: ""
  # The Service's port: `http`, or `api` if the controller is set to speak https to it.
  port: http

# Keep leader election's requests from queueing behind binds on a busy API server.
flowSchema:
  enabled: true

# Create the objects for the Prometheus operator and Grafana's sidecar.
monitoring:
  enabled: false
  # Labels for the ServiceMonitor and the PrometheusRule, if your Prometheus selects by label.
  labels: {}

# Give every node fake GPUs, for a cluster that has none.
fakeGpus:
  enabled: false
  gpus: 8
  model: H100

# Let OpenShift assign the user and group IDs. It is on whenever Helm sees OpenShift's API.
openshift: false
# These two security contexts are merged over the settings that Pod Security's `restricted`
# requires. Each ID can be null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
securityContext: {}

resources:
  requests: {cpu: 500m, memory: 1Gi}
# If empty, the chart creates the PriorityClass `gangline`, so that no job can preempt the scheduler.
# An admission policy refuses that class to pods in other namespaces.
priorityClassName: ""
priorityClass:
  create: true
nodeSelector: {}
tolerations: []
# If empty, the replicas prefer different nodes.
affinity: {}
# A constraint with no labelSelector gets the pods' own labels.
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
deploymentAnnotations: {}
serviceAnnotations: {}
serviceAccountAnnotations: {}
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []
dnsConfig: {}
