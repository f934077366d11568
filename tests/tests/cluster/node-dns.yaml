# A CoreDNS on the network of one node. NODE and COREFILE are replaced.
apiVersion: v1
kind: ConfigMap
metadata:
  name: node-dns
  namespace: kube-system
  labels: {test: node-dns}
data:
  Corefile: COREFILE
---
apiVersion: v1
kind: Service
metadata:
  name: kube-dns-upstream
  namespace: kube-system
  labels: {test: node-dns}
spec:
  clusterIP: 10.96.0.11
  selector: {k8s-app: kube-dns}
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: v1
kind: Pod
metadata:
  name: node-dns
  namespace: kube-system
  labels: {test: node-dns, k8s-app: node-local-dns}
spec:
  nodeName: NODE
  hostNetwork: true
  dnsPolicy: Default
  serviceAccountName: coredns
  terminationGracePeriodSeconds: 1
  containers:
    - name: coredns
      image: localhost/coredns:bed
      args: [-conf, /etc/coredns/Corefile]
      volumeMounts:
        - {name: config, mountPath: /etc/coredns}
  volumes:
    - name: config
      configMap: {name: node-dns}
