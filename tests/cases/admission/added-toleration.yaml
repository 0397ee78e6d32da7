# For a cluster of cloud-gpus/gke-cluster.yaml whose API server has the admission plugin
# ExtendedResourceToleration, after kueue-queues.yaml. Wanted: both Jobs run.
apiVersion: batch/v1
kind: Job
metadata: {name: plain}
spec:
  template:
    spec:
      schedulerName: gangline
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: queued, labels: {kueue.x-k8s.io/queue-name: team}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
