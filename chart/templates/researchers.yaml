{{- /* The rules are those of docs/run.md, and a test compares the two. */}}
{{- range .Values.researchers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gangline-researcher, namespace: {{ .namespace | quote }} }
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods, pods/log, events]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services, configmaps]
    verbs: [create, get, list]
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
{{- if .subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gangline-researcher, namespace: {{ .namespace | quote }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gangline-researcher}
subjects: {{ toJson .subjects }}
{{- end }}
{{- end }}
