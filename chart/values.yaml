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
  exemptNamespaces: [kube-system, gpu-operator]

# For the Prometheus operator and Grafana's sidecar.
monitoring:
  enabled: false

# Give every node fake GPUs, for a cluster that has none.
fakeGpus:
  enabled: false
  gpus: 8
  model: H100

resources:
  requests: {cpu: 500m, memory: 1Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
