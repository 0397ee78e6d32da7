apiVersion: v1
kind: ServiceAccount
metadata:
  name: gangline
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gangline-read}
rules:
  - apiGroups: [""]
    resources: [limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kueue-manager-config, volcano-scheduler-configmap, yunikorn-configs, yunikorn-defaults]
    verbs: [list, watch]
  - apiGroups: [batch, policy, storage.k8s.io, coordination.k8s.io]
    resources: [jobs, poddisruptionbudgets, storageclasses, csinodes, leases]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [nvidia.com]
    resources: [clusterpolicies]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [gangline.dev, scheduling.volcano.sh, scheduling.run.ai, scheduling.x-k8s.io, scheduling.k8s.io]
    resources: [queues, podgroups, workloads, priorityclasses]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io, kai.scheduler, topology.volcano.sh]
    resources: [clusterqueues, localqueues, cohorts, resourceflavors, workloadpriorityclasses, topologies, hypernodes,
      workloads, admissionchecks, provisioningrequestconfigs]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch]
  - apiGroups: [batch.volcano.sh, bus.volcano.sh, kubeflow.org, trainer.kubeflow.org, jobset.x-k8s.io,
      leaderworkerset.x-k8s.io, ray.io, sparkoperator.k8s.io, workload.codeflare.dev]
    resources: [jobs, commands, mpijobs, pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, trainjobs,
      trainingruntimes, clustertrainingruntimes, jobsets, leaderworkersets, rayclusters, rayjobs,
      sparkapplications, appwrappers]
    verbs: [list, watch]
  - apiGroups: [batch.volcano.sh, flow.volcano.sh]
    resources: [cronjobs, jobflows, jobtemplates]
    verbs: [list, watch]
{{- include "gangline.binding" (list . "ClusterRole" "gangline-read" "") }}
{{- if or .Values.volcanoSettings (lookup "v1" "Namespace" "" "volcano-system") }}
---
# Volcano names its scheduler's ConfigMap after its release, and RBAC cannot match a suffix.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gangline-volcano-settings, namespace: volcano-system}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
{{- include "gangline.binding" (list . "Role" "gangline-volcano-settings" "volcano-system") }}
{{- end }}
{{- if not (include "gangline.isShadow" .) }}
---
# With `config.onlyNamespaces`, this is bound in those namespaces alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gangline-jobs}
rules:
  - apiGroups: [""]
    resources: [events, pods/binding, pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch, delete]
  {{- if include "gangline.keepsLogs" . }}
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- end }}
  - apiGroups: ["", kueue.x-k8s.io]
    resources: [pods/status, persistentvolumeclaims, localqueues/status]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaims/status]
    verbs: [get, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create]
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.run.ai, scheduling.k8s.io]
    resources: [podgroups, podgroups/status]
    verbs: [patch]
  - apiGroups: [batch, batch.volcano.sh, kubeflow.org, trainer.kubeflow.org, jobset.x-k8s.io, ray.io,
      sparkoperator.k8s.io, workload.codeflare.dev]
    resources: [jobs, mpijobs, pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, trainjobs, jobsets,
      rayclusters, rayjobs, sparkapplications, appwrappers]
    verbs: [get, patch]
  # Kueue's Workloads, what they copy their templates from, and its check that asks for nodes.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [create, get, patch, delete]
  - apiGroups: [kueue.x-k8s.io, batch]
    resources: [workloads/status, jobs/status]
    verbs: [patch]
  - apiGroups: [apps, leaderworkerset.x-k8s.io]
    resources: [statefulsets, leaderworkersets]
    verbs: [get]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [create, update]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [create, delete]
  {{- if include "gangline.isOn" (.Values.admission).dryRun }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  {{- end }}
  {{- if include "gangline.runsVolcanoJobs" . }}
  - apiGroups: [batch.volcano.sh, bus.volcano.sh]
    resources: [jobs, jobs/status, commands]
    verbs: [patch, delete]
  - apiGroups: [batch.volcano.sh, flow.volcano.sh]
    resources: [jobs/finalizers, cronjobs/finalizers, jobflows/finalizers]
    verbs: [update]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [create]
  - apiGroups: [batch.volcano.sh, flow.volcano.sh]
    resources: [jobs, cronjobs, jobflows, jobtemplates]
    verbs: [get]
  - apiGroups: [batch.volcano.sh, flow.volcano.sh]
    resources: [cronjobs/status, jobflows/status, jobtemplates/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [create]
  - apiGroups: ["", networking.k8s.io, scheduling.volcano.sh]
    resources: [configmaps, secrets, services, networkpolicies, podgroups]
    verbs: [create, get, patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [delete]
  {{- end }}
{{- range .Values.config.onlyNamespaces | default (list "") }}
{{- include "gangline.binding" (list $ "ClusterRole" "gangline-jobs" .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gangline-cluster}
rules:
  - apiGroups: ["", gangline.dev, scheduling.volcano.sh, scheduling.run.ai, kueue.x-k8s.io]
    resources: [persistentvolumes, queues/status, clusterqueues/status, cohorts/status,
      admissionchecks/status]
    verbs: [patch]
  {{- if include "gangline.runsVolcanoJobs" . }}
  # A queue that was closed with its parent is marked, so that it is opened with it too.
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [patch]
  {{- end }}
  # From 1.36, allocating a claim takes this. It is checked cluster-wide, even with `onlyNamespaces`.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding]
    verbs: [update, patch]
  {{- if include "gangline.isOn" (.Values.autoscaling).enabled }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
  {{- if include "gangline.hasWebhook" . }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [gangline]
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [gangline]
    verbs: [create, patch]
  {{- end }}
{{- include "gangline.binding" (list . "ClusterRole" "gangline-cluster" "") }}
---
# For its state, lease and certificate, the keeper pods of shared GPUs, and its requests for nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gangline, namespace: {{ .Release.Namespace | quote }} }
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gangline-state{{ range until 8 }}, gangline-stories-{{ . }}{{ end }}]
    verbs: [get, patch]
  {{- if include "gangline.keepsLogs" . }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gangline-logs-0{{ range untilStep 1 16 1 }}, gangline-logs-{{ . }}{{ end }}]
    verbs: [get, create, patch]
  {{- end }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  {{- if include "gangline.keepsCertificate" . }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gangline-certificate]
    verbs: [get, patch]
  {{- end }}
  {{- if include "gangline.isOn" (.Values.autoscaling).enabled }}
  - apiGroups: [""]
    resources: [pods, podtemplates]
    verbs: [create, delete, list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [create, delete, list, watch]
  {{- end }}
{{- include "gangline.binding" (list . "Role" "gangline" .Release.Namespace) }}
{{- end }}
