# A dual-stack StatefulSet that spreads evenly over whatever nodes there are.
apiVersion: v1
kind: Service
metadata: {name: db, namespace: default, labels: {app: db}}
spec:
  clusterIP: None
  ipFamilyPolicy: RequireDualStack
  selector: {app: db}
  ports:
    - {name: db, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: default, labels: {app: db}}
spec:
  serviceName: db
  replicas: 4
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      terminationGracePeriodSeconds: 1
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: db}
      containers:
        - name: db
          image: localhost/tools:bed
