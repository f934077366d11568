{{- if and .Values.priorityQuota .Values.priorityClassName }}
# Outside kube-system, GKE admits a pod of a system priority class only under a quota for that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: dnsxdp
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "dnsxdp.labels" . | nindent 4 }}
spec:
  # The quota has to exist, not to limit.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
