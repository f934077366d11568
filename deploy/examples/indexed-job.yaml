# Three workers that meet by name, as a training job's do. Each waits until it has reached the others.
apiVersion: v1
kind: Service
metadata: {name: train}
spec:
  clusterIP: None
  selector: {job-name: train}
  ports: [{port: 8000}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  # An indexed Job names its pods' hosts train-0, train-1 and so on.
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    spec:
      # It must be the Service's name, or the pods get no names under it.
      subdomain: train
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          command:
            - sh
            - -c
            - |
              httpd -p 8000 -h /etc
              for rank in 0 1 2; do
                until wget -q -O - "http://train-$rank.train:8000/hostname"; do sleep 0.2; done
              done
              # The others may not have reached this worker yet.
              sleep 10
