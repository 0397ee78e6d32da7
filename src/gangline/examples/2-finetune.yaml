# One node is free, and this needs two. It waits, and takes nothing while it does.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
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
