# A Job's pods are one gang. These three take three of the four nodes.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  annotations:
    gangline.dev/time-limit: 2m
spec:
  parallelism: 3
  completions: 3
  completionMode: Indexed
  template:
    metadata:
      annotations:
        gangline.dev/fake-duration: 10s
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources:
            limits:
              nvidia.com/gpu: 8
