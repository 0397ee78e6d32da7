{{- /* The certificate is kept over upgrades, and the pods restart if it is not. */}}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace "gangline-tls").data }}
{{- if not $tls }}
{{- $authority := genCA "gangline" 3650 }}
{{- $host := printf "gangline.%s.svc" .Release.Namespace }}
{{- $own := genSignedCert $host nil (list $host) 3650 $authority }}
{{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
{{- $replicas := ternary (min 1 .Values.replicas) .Values.replicas (not (empty (include "gangline.isShadow" .))) | int }}
apiVersion: v1
kind: Secret
metadata: {name: gangline-tls, namespace: {{ .Release.Namespace | quote }} }
type: kubernetes.io/tls
data: {{ toJson $tls }}
---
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
spec:
  replicas: {{ $replicas }}
  {{- if and .Values.history.enabled (eq $replicas 1) }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{ include "gangline.labels" . }}
  template:
    metadata:
      labels: {{ include "gangline.labels" . }}
      annotations:
        checksum/settings: {{ print (include "gangline.config" .) (toJson $tls) | sha256sum | quote }}
    spec:
      serviceAccountName: gangline
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{ include "gangline.labels" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gangline
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [serve, --config=/etc/gangline/config.yaml]
          ports:
            - {name: http, containerPort: 8642}
            - {name: api, containerPort: 8643}
            - {name: webhook, containerPort: 9443}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 15
            failureThreshold: 4
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/gangline}
            - {name: tls, mountPath: /etc/gangline-tls}
            {{- if .Values.history.enabled }}
            - {name: history, mountPath: /var/lib/gangline}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: gangline-config} }
        - {name: tls, secret: {secretName: gangline-tls} }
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
