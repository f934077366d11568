{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: dnsxdp
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "dnsxdp.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  # Makes the job "dnsxdp", which the alert on missing agents expects.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "dnsxdp.selector" "agent" | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: dnsxdp
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "dnsxdp.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | trim | nindent 2 }}
{{- end }}
