# Elastic: it starts with at least two pods, and takes more as room appears. Its limit ends before
# the reserved node is due, so it may use that node meanwhile.
apiVersion: batch/v1
kind: Job
metadata:
  name: evaluate
  annotations:
    gangline.dev/min-pods: "2"
    gangline.dev/time-limit: 1m
spec:
  parallelism: 4
  completions: 4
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
              nvidia.com/gpu: 2
