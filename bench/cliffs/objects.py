"""Short ways to write the Kubernetes objects of a case."""

from datetime import UTC, datetime

from gangline.dialects.registry import KINDS

EPOCH = 1_800_000_000
GPU = "nvidia.com/gpu"
HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"
URGENT = {"priorityClassName": "urgent", "priority": 9}
SERVICE = {"restartPolicy": "Always"}
PROTECTED = {"gangline.dev/preemptible": "false"}

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_BYSTANDERS_ONLY = {"key": "example.com/bystanders", "effect": "NoSchedule"}
_READY = [{"type": "Ready", "status": "True"}]
_KINDS = {(version, kind.name): kind for kind in KINDS for version in kind.versions}

# The longest that a gang rests after a fruitless search is 30 s, so this many include its next try.
_LATER_SECONDS = 32


def kind_of(item):
    return _KINDS[item["apiVersion"], item["kind"]]


def timestamp(second):
    return f"{datetime.fromtimestamp(EPOCH + second, UTC):%Y-%m-%dT%H:%M:%SZ}"


def manifest(version, kind, name, *, labels=None, annotations=None, created=0, **fields):
    metadata = {
        "name": name,
        "namespace": "default" if _KINDS[version, kind].namespaced else "",
        "uid": f"{kind}-{name}",
        "creationTimestamp": timestamp(created),
        "labels": labels or {},
        "annotations": annotations or {},
    }
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def owned(item, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    item["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return item


def node(index, gpus=8, labels=None, **spec):
    """Nodes take turns among three zones, and fill racks of 16."""
    name = f"n{index}"
    usual = {
        HOST: name,
        ZONE: f"z{index % 3}",
        RACK: f"r{index // 16}",
        "nvidia.com/gpu.product": "H100",
        "nvidia.com/gpu.memory": "81559",
        "gangline.dev/fake": "true",
    }
    room = {"cpu": "96", "memory": "768Gi", "pods": "110", GPU: str(gpus)}
    status = {"capacity": room, "allocatable": room, "conditions": _READY}
    return manifest("v1", "Node", name, labels=usual | (labels or {}), spec=spec, status=status)


def nodes(count, gpus=8):
    return [node(index, gpus) for index in range(count)]


def relabelled(count, gpus=8):
    """The first few nodes again, with a label that nothing selects."""
    return [node(index, gpus, {"example.com/seen": "yes"}) for index in range(count)]


def pod(
    name,
    gpus=1,
    *,
    cpu="1",
    memory="1Gi",
    on=None,
    labels=None,
    annotations=None,
    created=0,
    **spec,
):
    """With `on`, the pod runs on the node of that index."""
    asks = {"cpu": cpu, "memory": memory} | ({GPU: str(gpus)} if gpus else {})
    container = {"name": "main", "image": "train", "resources": {"requests": asks, "limits": asks}}
    spec = {"schedulerName": "gangline", "restartPolicy": "Never", "containers": [container]} | spec
    made = manifest(
        "v1", "Pod", name, labels=labels, annotations=annotations, created=created, spec=spec
    )
    if on is not None:
        spec["nodeName"] = f"n{on}"
        made["status"] = {"phase": "Running", "startTime": timestamp(0), "conditions": _READY}
    return made


def gang(name, gpus, **options):
    """A pod for each number in `gpus`, labelled `app: NAME`."""
    return together(name, [pod(f"{name}-{i}", each, **options) for i, each in enumerate(gpus)])


def together(name, pods):
    """Make one gang of these pods."""
    for each in pods:
        metadata = each["metadata"]
        metadata["labels"] = metadata["labels"] | {"gangline.dev/gang": name, "app": name}
        metadata["annotations"] = metadata["annotations"] | {
            "gangline.dev/min-pods": str(len(pods))
        }
    return pods


def fillers(indexes, each=8, gpus=1, **options):
    """Lone pods that run on these nodes. By default they take every GPU."""
    return [
        pod(f"low-{i}-{j}", gpus, on=i, labels={"app": f"low-{i}-{j}", "tier": "low"}, **options)
        for i in indexes
        for j in range(each)
    ]


def full_nodes(count, each=8, **options):
    return nodes(count) + fillers(range(count), each, 8 // each, **options)


def small_jobs():
    """Three running pods whose ending frees no GPU."""
    return [pod(f"small-{index}", 0, on=index) for index in range(3)]


def passers_by():
    """Another scheduler's pods, one for each later second, so that something always changes."""
    return [
        pod(f"passer-{index}", 0, on=index % 3, schedulerName="other")
        for index in range(_LATER_SECONDS)
    ]


def bystander(name, created=0):
    """Somebody else's small pod. It has the case's queue and user, so fair share is no help."""
    return pod(name, 0, cpu="1m", memory="1Mi", created=created, tolerations=[_BYSTANDERS_ONLY])


def bystanders_node(index):
    """For a case that leaves no CPU."""
    made = node(index, 0, taints=[_BYSTANDERS_ONLY])
    made["status"]["allocatable"]["pods"] = "10000"
    return made


def time_limit(seconds):
    return {"gangline.dev/time-limit": f"{seconds}s"}


def pinned_to(index):
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [f"n{index}"]}]}
    return on_nodes(term)


def on_nodes(term):
    return {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}}


def near(key, **labels):
    return {"podAffinity": {_REQUIRED: [_pods_by(key, labels)]}}


def apart_from(**labels):
    return {"podAntiAffinity": {_REQUIRED: [_pods_by(HOST, labels)]}}


def rather_apart_from(**labels):
    wish = {"weight": 100, "podAffinityTerm": _pods_by(HOST, labels)}
    return {"podAntiAffinity": {_PREFERRED: [wish]}}


def spread(*keys, **labels):
    """The part of a pod's spec that spreads it evenly over each of these keys."""
    strictly = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [strictly | _pods_by(key, labels) for key in keys]}


def _pods_by(key, labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
