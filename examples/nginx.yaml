# A StatefulSet's headless Service, and the slice that Kubernetes would write for its pods.
apiVersion: v1
kind: Service
metadata:
  name: nginx
spec:
  clusterIP: None
  selector: {app: nginx}
  ports:
    - {name: http, port: 80}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: nginx-1
  labels: {kubernetes.io/service-name: nginx}
addressType: IPv4
ports:
  - {name: http, port: 80}
endpoints:
  - {hostname: web-0, addresses: [10.244.1.10]}
  - {hostname: web-1, addresses: [10.244.2.11]}
  # Not ready, so it has no name yet.
  - {hostname: web-2, addresses: [10.244.3.12], conditions: {ready: false}}
