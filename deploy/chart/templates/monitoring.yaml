{{- $labels := include "carrel.labels" (list . "metrics") }}
{{- $chosen := merge (fromYaml $labels) .Values.monitoring.labels | toJson }}
{{- if .Values.monitoring.enabled }}
# The clients' Service may be public, so the metrics have their own.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-metrics
  labels: {{ $labels }}
spec:
  clusterIP: None
  selector: {{ include "carrel.labels" (list . "gateway") }}
  ports: [{name: metrics, port: 7701, targetPort: probes}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ $chosen }}
spec:
  selector: {matchLabels: {{ $labels }}}
  endpoints: [{port: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ $chosen }}
spec: {{ .Files.Get "monitoring/alerts.yaml" | replace "NAMESPACE" .Release.Namespace | fromYaml | toJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  # Grafana's sidecar loads the ConfigMaps that have this label.
  labels: {grafana_dashboard: "1"}
data:
  carrel.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
