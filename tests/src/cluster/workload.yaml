# A StatefulSet behind a headless Service and an ordinary one. Each pod serves its /etc over HTTP.
apiVersion: v1
kind: Service
metadata: {name: nginx, namespace: default}
spec:
  clusterIP: None
  selector: {app: web}
  ports:
    - {name: http, port: 80}
---
apiVersion: v1
kind: Service
metadata: {name: frontend, namespace: default}
spec:
  clusterIP: 10.96.0.80
  selector: {app: web}
  ports:
    - {name: http, port: 80}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web, namespace: default}
spec:
  serviceName: nginx
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: localhost/tools:bed
          command: [httpd, -f, -h, /etc]
