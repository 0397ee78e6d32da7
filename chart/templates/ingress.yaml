{{- if (.Values.ingress).enabled }}
{{- $ingress := .Values.ingress }}
{{- $host := required "ingress.enabled needs an ingress.host" $ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: gangline
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "gangline.labels" . }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls: [{hosts: [{{ quote $host }}], secretName: {{ quote . }} }]
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        # /metrics is left out: it names queues, and asks for no token.
        paths:
          {{- range $path, $type := dict "/" "Exact" "/api" "Prefix" "/static" "Prefix" }}
          - path: {{ $path }}
            pathType: {{ $type }}
            backend:
              service: {name: gangline, port: {name: {{ $ingress.port | default "http" }} } }
          {{- end }}
{{- end }}
