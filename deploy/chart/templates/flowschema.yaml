{{- if .Values.flowSchema.enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: dnsxdp
  labels:
    {{- include "dnsxdp.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowSchema.shares }}
    lendablePercent: 50
    borrowingLimitPercent: 100
    limitResponse:
      type: Queue
      # All agents are one flow, which gets one hand of queues: room for 1,024 requests.
      queuing: {queues: 8, handSize: 8, queueLengthLimit: 128}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: dnsxdp
  labels:
    {{- include "dnsxdp.labels" . | nindent 4 }}
spec:
  # Before the schema at 900, which gives the service accounts of kube-system high priority.
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: dnsxdp}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: dnsxdp
            namespace: {{ .Release.Namespace }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
