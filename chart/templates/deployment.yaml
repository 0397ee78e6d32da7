{{- $secret := include "gangline.mountedSecret" . }}
{{- $replicas := ternary (min 1 .Values.replicas) .Values.replicas (not (empty (include "gangline.isShadow" .))) | int }}
apiVersion: v1
kind: ConfigMap
metadata: {name: gangline-config, namespace: {{ .Release.Namespace | quote }} }
data:
  config.yaml: |
    {{- include "gangline.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gangline
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "gangline.labels" . }}
  {{- with .Values.deploymentAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  replicas: {{ $replicas }}
  {{- if and .Values.history.enabled (eq $replicas 1) }}
  strategy: {type: Recreate}
  {{- else if .Values.hostNetwork }}
  # A new pod may need the ports that an old one holds.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1} }
  {{- end }}
  selector:
    matchLabels: {{ include "gangline.labels" . }}
  template:
    metadata:
      labels: {{ merge (include "gangline.labels" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      {{- $checksum := dict "checksum/settings" (include "gangline.config" . | sha256sum) }}
      annotations: {{ merge $checksum (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: gangline
      priorityClassName: {{ ternary "gangline" .Values.priorityClassName (not (empty (include "gangline.makesPriorityClass" .))) | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.dnsConfig }}
      dnsConfig: {{ toJson . }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      {{- $own := dict "labelSelector" (dict "matchLabels" (include "gangline.labels" $ | fromYaml)) }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ toJson (ternary . (merge dict . $own) (hasKey . "labelSelector")) }}
        {{- end }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{ include "gangline.labels" . }}
      {{- end }}
      securityContext: {{ include "gangline.podSecurityContext" . }}
      {{- if not $secret }}
      initContainers:
        - name: certificate
          args:
            - certificate
            - --host=gangline.{{ .Release.Namespace }}.svc
            {{- if include "gangline.keepsCertificate" . }}
            - --secret=gangline-certificate
            {{- end }}
            - /etc/gangline-tls
          {{- include "gangline.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: gangline
          args:
            - serve
            - --config=/etc/gangline/config.yaml
            {{- if not (include "gangline.isOn" (.Values.autoscaling).enabled) }}
            - --no-autoscaling
            {{- end }}
          ports:
            {{- $addresses := include "gangline.addresses" . | fromYaml }}
            {{- range list "http" "api" "webhook" }}
            - {name: {{ . }}, containerPort: {{ get $addresses . | splitList ":" | last }} }
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 15
            failureThreshold: 4
          {{- include "gangline.container" . | nindent 10 }}
            - {name: config, mountPath: /etc/gangline}
            {{- if .Values.history.enabled }}
            - {name: history, mountPath: /var/lib/gangline}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: gangline-config} }
        {{- if $secret }}
        - {name: tls, secret: {secretName: {{ quote $secret }} } }
        {{- else }}
        - {name: tls, emptyDir: {medium: Memory} }
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
        {{- if .Values.history.enabled }}
        - name: history
          persistentVolumeClaim: {claimName: {{ .Values.history.existingClaim | default "gangline-history" | quote }} }
        {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gangline, namespace: {{ .Release.Namespace | quote }} }
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "gangline.labels" . }}
{{- end }}
{{- if and .Values.history.enabled (not .Values.history.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gangline-history
  namespace: {{ .Release.Namespace | quote }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ .Values.history.accessMode }}]
  {{- with .Values.history.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.history.size | quote }} }
{{- end }}
