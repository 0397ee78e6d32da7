# The image that you built from the Dockerfile.
image: gangline:0.1.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the other stands by. A shadow is always one.
replicas: 2

# Only watch and report, with no right to write.
shadow: false

# The settings of `serve`, as in docs/serve.md. The chart adds addresses and paths.
config:
  schedulerNames: [gangline]
  logFormat: json

# Run Volcano's Jobs, which takes the right to make pods, and to read and write Secrets.
# It is on whenever `volcano` is among the scheduler names.
volcanoJobs: false

# Read the ConfigMaps of `volcano-system`, to find Volcano's settings under any release name.
# It is on whenever Helm sees that namespace.
volcanoSettings: false

admission:
  # Ask the API server what it would make of a job's pods. RBAC has no verb for a dry run, so this
  # gives the right to create pods in every namespace that Gangline serves. Whoever can create a
  # pod can read that namespace's Secrets, so an admission policy refuses all but dry runs,
  # unless Gangline runs Volcano's Jobs.
  dryRun: true

autoscaling:
  # Ask a node autoscaler for what waiting jobs lack. This gives the right to patch nodes, and to
  # make placeholder pods and ProvisioningRequests in Gangline's own namespace.
  enabled: true

history:
  enabled: false
  # Or else a claim is made, which outlives the release. Two replicas need ReadWriteMany.
  existingClaim: ""
  size: 20Gi
  accessMode: ReadWriteMany
  storageClass: ""

# Refuse the GPU pods that Gangline would not schedule.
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
  # Device plugins and drivers are DaemonSets. Whoever may make one can then bypass the queues.
  exemptDaemonSets: true

# The pods' ports, on both IPv4 and IPv6. The API server calls `api` and `webhook`.
ports:
  http: 8642
  api: 8643
  webhook: 9443
# For an API server that cannot reach pods' addresses.
hostNetwork: false

# The certificate of `api` and `webhook`. With neither of these, the first pod makes one.
tls:
  # It has tls.crt, tls.key and ca.crt, for the name gangline.NAMESPACE.svc.
  existingSecret: ""
  certManager:
    enabled: false
    # Such as {kind: ClusterIssuer, name: internal}. Or else the chart makes an Issuer.
    issuerRef: {}

# Who may reach `serve` through the API server, as commands do. It still checks each one's token.
callers:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}

# For the dashboard and its API.
ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  # The Secret with the certificate of the host.
  tlsSecret: ""
  # The Service's port: `http`, or `api` if the controller is set to speak https to it.
  port: http

# Keep the lease's requests from queueing behind binds at a busy API server.
flowSchema:
  enabled: true

# For the Prometheus operator and Grafana's sidecar.
monitoring:
  enabled: false
  # For the ServiceMonitor and the PrometheusRule, if your Prometheus selects by label.
  labels: {}

# Give every node fake GPUs, for a cluster that has none.
fakeGpus:
  enabled: false
  gpus: 8
  model: H100

# Leave the user and the groups to OpenShift. It is on whenever Helm sees OpenShift's API.
openshift: false
# These two are laid over what Pod Security's `restricted` asks for. Each id can be null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
securityContext: {}

resources:
  requests: {cpu: 500m, memory: 1Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Or else the copies prefer different nodes.
affinity: {}
# One with no labelSelector gets the pods' own labels.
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
