{{/*
`helm upgrade --reuse-values` gives these templates the values of an older chart. So a value that
0.1.0 lacked may be absent, and is read with its default.
*/}}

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

{{/* Takes a value that is true unless it is set. */}}
{{- define "gangline.isOn" -}}
{{- if ne (toString .) "false" }}true{{ end }}
{{- end }}

{{/* A shadow decides nothing, so it need not outrank anything. */}}
{{- define "gangline.makesPriorityClass" -}}
{{- if not (or .Values.priorityClassName (include "gangline.isShadow" .)) }}
{{- include "gangline.isOn" (.Values.priorityClass).create }}
{{- end }}
{{- end }}

{{- define "gangline.runsVolcanoJobs" -}}
{{- if or .Values.volcanoJobs (has "volcano" (.Values.config.schedulerNames | default list)) }}true{{ end }}
{{- end }}

{{/* Where `serve` listens, by the names of the ports. With no host, it takes both IP families. */}}
{{- define "gangline.addresses" -}}
{{- $ports := merge dict (.Values.ports | default dict) (dict "http" 8642 "api" 8643 "webhook" 9443) }}
{{- range $name, $key := dict "http" "listen" "api" "listenTls" "webhook" "webhookListen" }}
{{- $address := get $.Values.config $key | default (printf ":%d" (int (get $ports $name))) | toString }}
{{- if or (regexMatch "^(127\\.|localhost:|\\[::1\\])" $address) (not (regexMatch ":[1-9][0-9]*$" $address)) }}
{{- fail (printf "config.%s is %s, which nothing outside the pod can reach; leave it out, and set ports.%s" $key $address $name) }}
{{- end }}
{{- if and $.Values.hostNetwork (hasSuffix ":10250" $address) }}
{{- fail (printf "with hostNetwork, port 10250 is the kubelet's; change ports.%s" $name) }}
{{- end }}
{{ $name }}: {{ quote $address }}
{{- end }}
{{- end }}

{{- define "gangline.config" -}}
{{- $addresses := include "gangline.addresses" . | fromYaml }}
{{- $own := dict "stateNamespace" .Release.Namespace "certificates" "/etc/gangline-tls" }}
{{- $_ := merge $own (dict "listen" $addresses.http "listenTls" $addresses.api "leaseName" "gangline-leader") }}
{{- if include "gangline.isShadow" . }}{{ $_ = set $own "shadow" true }}{{ end }}
{{- if include "gangline.hasWebhook" . }}
{{- $_ = merge $own (dict "webhookListen" $addresses.webhook "webhookService" (printf "%s/gangline" .Release.Namespace)) }}
{{- end }}
{{- if .Values.history.enabled }}{{ $_ = set $own "history" "/var/lib/gangline" }}{{ end }}
{{- toYaml (mergeOverwrite (dict "keeperImage" .Values.image) (deepCopy .Values.config) $own) }}
{{- end }}

{{- define "gangline.keepsLogs" -}}
{{- if ne (toString (dig "keptLogLines" 100 .Values.config)) "0" }}true{{ end }}
{{- end }}

{{/* The data of the Secret in which chart 0.1.0 put its certificate, if this release has one. */}}
{{- define "gangline.olderCertificate" -}}
{{- $secret := lookup "v1" "Secret" .Release.Namespace "gangline-tls" }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $secret) .Release.Name }}
{{- toJson $secret.data }}
{{- end }}
{{- end }}

{{/* The Secret that the pods mount. If there is none, they make their certificate. */}}
{{- define "gangline.mountedSecret" -}}
{{- if and (.Values.tls).existingSecret ((.Values.tls).certManager).enabled }}
{{- fail "set only one of tls.existingSecret and tls.certManager.enabled" }}
{{- else if (.Values.tls).existingSecret }}{{ .Values.tls.existingSecret }}
{{- else if ((.Values.tls).certManager).enabled }}gangline-issued
{{- else if include "gangline.olderCertificate" . }}gangline-tls
{{- end }}
{{- end }}

{{/* Copies must share a certificate only for the webhook: the API server checks no other. */}}
{{- define "gangline.keepsCertificate" -}}
{{- if and (include "gangline.hasWebhook" .) (not (include "gangline.mountedSecret" .)) }}true{{ end }}
{{- end }}

{{- define "gangline.podSecurityContext" -}}
{{- $ids := dict "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532 }}
{{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $isOpenShift := or .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- range $key, $value := ternary .Values.podSecurityContext $ids (hasKey .Values "podSecurityContext") }}
{{- if not (or (kindIs "invalid" $value) (and $isOpenShift (hasKey $ids $key))) }}
{{- $_ := set $context $key $value }}
{{- end }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{/* What the pod's containers have in common, down to their last mounts. */}}
{{- define "gangline.container" -}}
{{- $context := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{- with .Values.env }}
env: {{ toJson . }}
{{- end }}
{{- with .Values.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
resources: {{ toJson .Values.resources }}
securityContext: {{ mergeOverwrite $context (.Values.securityContext | default dict) | toJson }}
volumeMounts:
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
  - {name: tls, mountPath: /etc/gangline-tls}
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
