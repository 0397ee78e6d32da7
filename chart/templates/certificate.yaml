{{- with include "gangline.olderCertificate" . }}
# A release keeps the certificate that it has, so that the webhook answers all through an upgrade.
apiVersion: v1
kind: Secret
metadata: {name: gangline-tls, namespace: {{ $.Release.Namespace | quote }} }
type: kubernetes.io/tls
data: {{ . }}
{{- end }}
{{- if include "gangline.keepsCertificate" . }}
---
# The first pod fills it in, so that the chart renders the same each time.
apiVersion: v1
kind: Secret
metadata: {name: gangline-certificate, namespace: {{ .Release.Namespace | quote }} }
{{- end }}
{{- if ((.Values.tls).certManager).enabled }}
{{- if not .Values.tls.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: gangline-self-signed, namespace: {{ .Release.Namespace | quote }} }
spec: {selfSigned: {} }
---
# The authority outlasts many certificates, since a new one takes a restart.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: gangline-authority, namespace: {{ .Release.Namespace | quote }} }
spec:
  isCA: true
  commonName: gangline
  duration: 87600h0m0s
  secretName: gangline-authority
  issuerRef: {kind: Issuer, name: gangline-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: gangline, namespace: {{ .Release.Namespace | quote }} }
spec: {ca: {secretName: gangline-authority} }
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: gangline, namespace: {{ .Release.Namespace | quote }} }
spec:
  dnsNames: [gangline.{{ .Release.Namespace }}.svc]
  secretName: {{ include "gangline.mountedSecret" . }}
  issuerRef: {{ .Values.tls.certManager.issuerRef | default (dict "kind" "Issuer" "name" "gangline") | toJson }}
{{- end }}
