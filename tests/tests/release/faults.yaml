# Objects with one fault each, which between them draw every code from `dnsxdp explain`.
---
apiVersion: v1
kind: Namespace
metadata: {name: default}

---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec: {clusterIP: 10.96.0.10, selector: {k8s-app: kube-dns}, ports: [{name: dns, port: 53, protocol: UDP}]}
---
apiVersion: v1
kind: Service
metadata: {name: nginx, namespace: default}
spec: {clusterIP: None, selector: {app: nginx}, ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: nginx
  namespace: default
  # The controller's label makes this file a cluster's state, in which `portless` lacks its slice.
  labels: {kubernetes.io/service-name: nginx, endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}
addressType: IPv4
ports: [{name: http, port: 80}]
endpoints:
- {hostname: web-0, addresses: [10.244.0.1]}
- {hostname: twin, addresses: [10.244.0.2]}
- {hostname: twin, addresses: [10.244.0.3]}
---
apiVersion: v1
kind: Pod
metadata: {name: twin-a, namespace: default, labels: {app: nginx}}
spec: {hostname: twin, subdomain: nginx}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata: {name: twin-b, namespace: default, labels: {app: nginx}}
spec: {hostname: twin, subdomain: nginx}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Service
metadata: {name: pool, namespace: default}
spec: {clusterIP: None, selector: {app: pool}, ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: pool, namespace: default, labels: {kubernetes.io/service-name: pool}}
addressType: IPv4
ports: [{name: http, port: 80}]
endpoints:
- {addresses: [10.244.1.1]}
- {addresses: [10.244.1.2]}
- {addresses: [10.244.1.3]}
- {addresses: [10.244.1.4]}
- {addresses: [10.244.1.5]}
- {addresses: [10.244.1.6]}
- {addresses: [10.244.1.7]}
- {addresses: [10.244.1.8]}
- {addresses: [10.244.1.9]}
- {addresses: [10.244.1.10]}
- {addresses: [10.244.1.11]}
- {addresses: [10.244.1.12]}
- {addresses: [10.244.1.13]}
- {addresses: [10.244.1.14]}
- {addresses: [10.244.1.15]}
- {addresses: [10.244.1.16]}
- {addresses: [10.244.1.17]}
- {addresses: [10.244.1.18]}
- {addresses: [10.244.1.19]}
- {addresses: [10.244.1.20]}
- {addresses: [10.244.1.21]}
- {addresses: [10.244.1.22]}
- {addresses: [10.244.1.23]}
- {addresses: [10.244.1.24]}
- {addresses: [10.244.1.25]}
- {addresses: [10.244.1.26]}
- {addresses: [10.244.1.27]}
- {addresses: [10.244.1.28]}
- {addresses: [10.244.1.29]}
- {addresses: [10.244.1.30]}
- {addresses: [10.244.1.31]}
---
apiVersion: v1
kind: Service
metadata: {name: astray, namespace: far-away}
spec: {clusterIP: None, selector: {app: astray}, ports: [{name: http, port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: frontend, namespace: default}
spec: {clusterIP: 10.96.0.80, selector: {app: frontend}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Pod
metadata: {name: shop-0, namespace: default, labels: {app: frontend}}
spec: {hostname: shop-0, subdomain: frontend}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Service
metadata: {name: alias, namespace: default}
spec: {type: ExternalName, externalName: example.test}
---
apiVersion: v1
kind: Service
metadata: {name: bare, namespace: default}
spec: {clusterIP: None}
---
apiVersion: v1
kind: Service
metadata: {name: picky, namespace: default}
spec: {clusterIP: None, selector: {app: picky}, ports: [{name: http, port: 80}]}
---
apiVersion: v1
kind: Pod
metadata: {name: unpicked, namespace: default, labels: {app: other}}
spec: {hostname: unpicked, subdomain: picky}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nameless, namespace: default}
spec: {template: {metadata: {labels: {app: nginx}}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: misnamed, namespace: default}
spec: {serviceName: other, template: {metadata: {labels: {app: nginx}}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: default}
spec: {serviceName: nginx, replicas: 3, template: {metadata: {labels: {app: nginx}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: db-0, namespace: default, labels: {app: nginx}, ownerReferences: [{kind: StatefulSet, name: db, controller: true}]}
spec: {hostname: db-0, subdomain: nginx, nodeName: lost}
status: {phase: Running, podIP: 10.244.0.8, conditions: [{type: Ready, status: 'False'}]}
---
apiVersion: v1
kind: Node
metadata: {name: lost}
status: {conditions: [{type: Ready, status: Unknown}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: queue, namespace: default}
spec: {serviceName: nginx, template: {metadata: {labels: {app: nginx}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: queue-0, namespace: default, labels: {app: nginx}, ownerReferences: [{kind: StatefulSet, name: queue, controller: true}]}
spec: {hostname: queue-0, subdomain: other}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata: {name: plain, namespace: default, labels: {app: nginx}}
spec: {}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata: {name: strayed, namespace: default, labels: {app: nginx}}
spec: {hostname: strayed, subdomain: other}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata: {name: renamed, namespace: default, labels: {app: nginx}}
spec: {hostname: gamma, subdomain: nginx}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: default}
spec: {completionMode: Indexed, completions: 1, template: {spec: {subdomain: nginx}}}
---
apiVersion: v1
kind: Pod
metadata: {name: train-0-x7k2p, namespace: default, annotations: {batch.kubernetes.io/job-completion-index: "0"}, labels: {app: nginx}, ownerReferences: [{kind: Job, name: train, controller: true}]}
spec: {hostname: train-0, subdomain: nginx}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata: {name: front-5d9c7-x7k2p, namespace: default, labels: {app: nginx, pod-template-hash: 5d9c7}, ownerReferences: [{kind: ReplicaSet, name: front-5d9c7, controller: true}]}
spec: {}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata: {name: leaving, namespace: default, labels: {app: nginx}, deletionTimestamp: '2026-01-01T00:00:00Z'}
spec: {hostname: leaving, subdomain: nginx}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata: {name: once, namespace: default, labels: {app: nginx}}
spec: {hostname: once, subdomain: nginx}
status: {phase: Succeeded}
---
apiVersion: v1
kind: Pod
metadata: {name: pending, namespace: default, labels: {app: nginx}}
spec: {hostname: pending, subdomain: nginx}
status: {phase: Pending}
---
apiVersion: v1
kind: Pod
metadata: {name: on-host, namespace: default, labels: {app: client}}
spec: {hostNetwork: true}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata: {name: closed, namespace: default, labels: {app: closed}}
spec: {}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed, namespace: default}
spec: {podSelector: {matchLabels: {app: closed}}, policyTypes: [Egress]}
---
apiVersion: v1
kind: Service
metadata: {name: portless, namespace: default}
spec: {clusterIP: None, selector: {app: portless}}
---
apiVersion: v1
kind: Pod
metadata: {name: unlisted, namespace: default, labels: {app: portless}}
spec: {hostname: unlisted, subdomain: portless}
status: {phase: Running, podIP: 10.244.0.9, conditions: [{type: Ready, status: 'True'}]}
