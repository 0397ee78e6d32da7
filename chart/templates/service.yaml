apiVersion: v1
kind: Service
metadata:
  name: gangline
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "gangline.labels" . }}
  {{- with .Values.serviceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  selector: {{ include "gangline.labels" . }}
  ports:
    - {name: http, port: 8642, targetPort: http}
    - {name: api, port: 8643, targetPort: api}
    - {name: webhook, port: 443, targetPort: webhook}
{{- if include "gangline.hasWebhook" . }}
---
# The leader fills it in. It is made here so that uninstalling removes it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: gangline}
{{- if or (include "gangline.runsVolcanoJobs" .) .Values.config.verifyUsers }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: gangline}
{{- end }}
{{- end }}
---
# Commands read this, and then reach the Service through the API server.
apiVersion: v1
kind: ConfigMap
metadata: {name: gangline, namespace: kube-public}
data:
  server: /api/v1/namespaces/{{ .Release.Namespace }}/services/https:gangline:api/proxy
  stateNamespace: {{ .Release.Namespace | quote }}
{{- $verbs := ternary (list "get") (list "get" "create") (not (empty (include "gangline.isShadow" .))) }}
{{- $finding := list "kube-public" "gangline-finder" "configmaps" "gangline" (list "get") }}
{{- $asking := list .Release.Namespace "gangline-caller" "services/proxy" "https:gangline:api" $verbs }}
{{- $everyone := list (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" "system:authenticated") }}
{{- $callers := ternary .Values.callers $everyone (hasKey .Values "callers") }}
{{- range list $finding $asking }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ index . 1 }}, namespace: {{ index . 0 | quote }} }
rules:
  - apiGroups: [""]
    resources: [{{ index . 2 }}]
    resourceNames: [{{ index . 3 | quote }}]
    verbs: {{ toJson (index . 4) }}
{{- if $callers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ index . 1 }}, namespace: {{ index . 0 | quote }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 1 }} }
subjects: {{ toJson $callers }}
{{- end }}
{{- end }}
