{{/* There is one Gangline in a cluster, so its objects have fixed names. */}}
{{- define "gangline.labels" -}}
{app.kubernetes.io/name: gangline, app.kubernetes.io/component: scheduler}
{{- end }}

{{- define "gangline.isShadow" -}}
{{- if or .Values.shadow .Values.config.shadow }}true{{ end }}
{{- end }}

{{- define "gangline.hasWebhook" -}}
{{- if and (not (include "gangline.isShadow" .)) (ne (toString .Values.config.webhook) "false") }}true{{ end }}
{{- end }}

{{- define "gangline.config" -}}
{{- $own := dict "stateNamespace" .Release.Namespace "certificates" "/etc/gangline-tls" }}
{{- $_ := merge $own (dict "listen" "0.0.0.0:8642" "listenTls" "0.0.0.0:8643" "leaseName" "gangline-leader") }}
{{- if include "gangline.isShadow" . }}{{ $_ = set $own "shadow" true }}{{ end }}
{{- if include "gangline.hasWebhook" . }}
{{- $_ = merge $own (dict "webhookListen" "0.0.0.0:9443" "webhookService" (printf "%s/gangline" .Release.Namespace)) }}
{{- end }}
{{- if .Values.history.enabled }}{{ $_ = set $own "history" "/var/lib/gangline" }}{{ end }}
{{- toYaml (mergeOverwrite (dict "keeperImage" .Values.image) (deepCopy .Values.config) $own) }}
{{- end }}

{{/* Takes the root, a role's kind and name, and the namespace to bind it in, if any. */}}
{{- define "gangline.binding" }}
{{- $root := index . 0 }}{{ $namespace := index . 3 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ index . 2 }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }} }
subjects:
  - {kind: ServiceAccount, name: gangline, namespace: {{ $root.Release.Namespace | quote }} }
{{- end }}
