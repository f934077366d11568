apiVersion: v1
kind: ServiceAccount
metadata:
  name: dnsxdp
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "dnsxdp.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dnsxdp
  labels:
    {{- include "dnsxdp.labels" . | nindent 4 }}
# The agent lists and watches. `get` is for `dnsxdp explain` in its pod.
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dnsxdp
  labels:
    {{- include "dnsxdp.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dnsxdp}
subjects:
  - kind: ServiceAccount
    name: dnsxdp
    namespace: {{ .Release.Namespace }}
