"""Short ways to write Kubernetes objects."""

GPU = "nvidia.com/gpu"


def container(name="main", requests=None, **fields):
    requests = {key: str(value) for key, value in (requests or {}).items() if value}
    limits = {key: value for key, value in requests.items() if "/" in key or "huge" in key}
    resources = {"requests": requests, "limits": limits}
    return {"name": name, "image": "none", "resources": resources, **fields}


def pod_spec(gpus=0, cpu=0, **fields):
    containers = [container(requests={GPU: gpus, "cpu": cpu})]
    return {"schedulerName": "gangline", "containers": containers, **fields}


def pod(name, gpus=0, cpu=0, labels=(), annotations=(), status=None, **spec):
    meta = {"name": name, "labels": dict(labels), "annotations": dict(annotations)}
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": meta}
    return manifest | {"spec": pod_spec(gpus, cpu, **spec)} | ({"status": status} if status else {})


def gang(name, pods, gpus=0, minimum=None, annotations=(), **fields):
    notes = {"gangline.dev/min-pods": str(minimum or pods), **dict(annotations)}
    labels = {"gangline.dev/gang": name}
    return [
        pod(f"{name}-{i}", gpus, labels=labels, annotations=notes, **fields) for i in range(pods)
    ]


def job(name, pods, gpus=0, duration="1h", annotations=(), template=(), queue=None, **spec):
    labels = {"gangline.dev/queue": queue} if queue else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels, "annotations": dict(annotations)},
        "spec": {
            "parallelism": pods,
            "completions": pods,
            "template": {
                "metadata": {"annotations": {"gangline.dev/fake-duration": duration}},
                "spec": pod_spec(gpus, restartPolicy="Never", **dict(template)),
            },
            **spec,
        },
    }


def node(name, gpus=8, cpu=64, labels=(), resources=(), **spec):
    amounts = {GPU: str(gpus), "cpu": str(cpu), "memory": "512Gi", "pods": "110", **dict(resources)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **dict(labels)}},
        "spec": spec,
        "status": {"capacity": amounts, "allocatable": amounts},
    }


def resource(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def queue(name, **spec):
    return resource("gangline.dev/v1", "Queue", name, spec=spec)


def volcano_queue(name, **spec):
    return resource("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


def priority_class(name, value, **fields):
    return resource("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def resource_quota(hard, **spec):
    return resource("v1", "ResourceQuota", "limits", spec={"hard": hard, **spec})


def volcano_group(name, **spec):
    return resource("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec=spec)


def volcano_pod(name, group, task="", **fields):
    notes = {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": task}
    return pod(name, annotations=notes, **fields)


def coscheduling_group(name, **spec):
    return resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec=spec)


def claim(name, volume="", modes=("ReadWriteMany",), **fields):
    spec = {"accessModes": list(modes), "resources": {"requests": {"storage": "1Gi"}}}
    spec |= {"storageClassName": "", "volumeName": volume}
    return resource("v1", "PersistentVolumeClaim", name, spec=spec, **fields)


def volume(name, terms=None, modes=("ReadWriteMany",)):
    spec = {"accessModes": list(modes), "capacity": {"storage": "1Gi"}}
    spec["csi"] = {"driver": "none.test", "volumeHandle": name}
    if terms:
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    return resource("v1", "PersistentVolume", name, spec=spec)


def mounts(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def label_is(key, *values, operator="In"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
