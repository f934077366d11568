apiVersion: v2
name: dnsxdp
description: Answers Kubernetes DNS queries inside each node's kernel, and passes all else to the cluster's DNS
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [dns, ebpf, xdp]
