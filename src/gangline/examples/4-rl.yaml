# Plain pods of unequal size, made one gang by a label.
---
apiVersion: v1
kind: Pod
metadata:
  name: rl-learner
  labels:
    gangline.dev/gang: rl
  annotations:
    gangline.dev/min-pods: "2"
spec:
  schedulerName: gangline
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "5"]
      resources:
        limits:
          nvidia.com/gpu: 8
---
apiVersion: v1
kind: Pod
metadata:
  name: rl-actor
  labels:
    gangline.dev/gang: rl
  annotations:
    gangline.dev/min-pods: "2"
spec:
  schedulerName: gangline
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "5"]
      resources:
        limits:
          nvidia.com/gpu: 2
