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
  # `dnsxdp explain` learns from the agent's own DaemonSet whether Helm installed it.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [dnsxdp]
    verbs: [get, list]
  {{- if ne (toString .Values.otherPolicies) "ignore" }}
  # Policies of other kinds. The agent reads only the definitions' metadata, to learn which exist.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [cilium.io]
    resources: [ciliumclusterwidenetworkpolicies, ciliumnetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [crd.projectcalico.org]
    resources: [globalnetworkpolicies, networkpolicies]
    verbs: [list, watch]
  - apiGroups: [crd.antrea.io]
    resources: [clusternetworkpolicies, networkpolicies]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.aws]
    resources: [applicationnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  {{- end }}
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
{{- with .Values.openshiftScc }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dnsxdp
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "dnsxdp.labels" $ | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ quote . }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dnsxdp
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "dnsxdp.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dnsxdp}
subjects:
  - kind: ServiceAccount
    name: dnsxdp
    namespace: {{ $.Release.Namespace }}
{{- end }}
