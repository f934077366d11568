# The values of the released chart.
image:
  repository: localhost/dnsxdp
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
answer: pod-a
alwaysPass: []
clients: all
dryRun: false
podHook: tc
uplinks: []
allowFrom: []
dnsService: kube-system/kube-dns
dnsAddresses: []
env: {}
logFormat: json
logLevel: info
listen:
  address: 0.0.0.0
  port: 9853
privileged: true
resources:
  requests: {cpu: 50m, memory: 32Mi}
  limits: {memory: 512Mi}
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
podAnnotations: {}
maxUnavailable: 10%
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
flowSchema:
  enabled: false
  shares: 10
