{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gangline
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  endpoints: [{port: http}]
  selector:
    matchLabels: {{ include "gangline.labels" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gangline
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gangline-grafana
  namespace: {{ .Release.Namespace | quote }}
  labels: {grafana_dashboard: "1"}
data:
  gangline.json: {{ .Files.Get "monitoring/grafana.json" | quote }}
{{- end }}
