# One node is free, and this needs two. It waits, and the free node is reserved for it.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  annotations:
    gangline.dev/time-limit: 2m
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    metadata:
      annotations:
        gangline.dev/fake-duration: 5s
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources:
            limits:
              nvidia.com/gpu: 8
