"""The objects that `gangline run` makes: an Indexed Job, its Service, and perhaps its code."""

import math
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from gangline.client.code import packed
from gangline.client.spec import JobSpec, parse_array
from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, timestamp
from gangline.dialects.framework.queue import quantity
from gangline.dialects.gpus.fractions import parse_mib
from gangline.errors import InputError
from gangline.inputs.begin import parse_begin
from gangline.inputs.tolerations import parse_toleration
from gangline.model.quantity import CPU, GPU, MEMORY, MIB, parse_amount
from gangline.model.shape import GpuChoice
from gangline.views.free import Model
from gangline.views.slices import SliceOffer

CONTAINER = "main"
_PORT = 29500
_CODE = "/code"
_ENDED_JOBS_STAY = 7 * 86400
_INDEX_KEY = "batch.kubernetes.io/job-completion-index"
_INDEX = {"fieldRef": {"fieldPath": f"metadata.annotations['{_INDEX_KEY}']"}}
_LAUNCHERS = {"python", "python3", "torchrun", "bash", "sh", "accelerate", "launch", "uv", "run"}
# Kubernetes numbers a sweep's pods from 0, and has no arithmetic.
_PICK_TASK = (
    'pick() { shift "$((JOB_COMPLETION_INDEX + 1))"; echo "$1"; }; '
    'export GANGLINE_TASK="$(pick - $GANGLINE_TASKS)"; exec "$@"'
)
_COUNT_TASK = 'export GANGLINE_TASK="$(({first} + {step} * JOB_COMPLETION_INDEX))"; exec "$@"'
_MOST_LISTED_TASKS = 2000

_OfModel = TypeVar("_OfModel", Model, SliceOffer)


class Bundle(NamedTuple):
    """The manifests of one job: the Job, and the objects that it will own."""

    job: Json
    dependents: list[Json]
    """The Service, and any ConfigMap of code. They are deleted with the Job."""

    @property
    def name(self) -> str:
        return str(self.job["metadata"]["name"])


def bundle(
    spec: JobSpec, namespace: str, models: Sequence[Model], offers: Sequence[SliceOffer] = ()
) -> Bundle:
    """The manifests for a spec.

    Default CPU and memory come from `models` or, for slices, from the `offers` that it is to use.
    """
    name = spec.name or made_up_name(_stem(spec))
    meta = _given({"name": name, "namespace": namespace})
    container: Json = {
        "name": CONTAINER,
        "image": spec.image,
        "env": [*_variables(spec, name)],
        "resources": _resources(spec, models, offers),
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    pod: Json = {
        "schedulerName": keys.SCHEDULER_NAME,
        "restartPolicy": "Never",
        "subdomain": name,
        "containers": [container],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
    }
    if spec.command:
        container["command"] = [*map(_verbatim, [*_launcher(spec), *spec.command])]
    of_gpus = [f"{each}:NoSchedule" for each in (GPU, _resource(spec, offers)) if spec.gpus]
    if taints := [*of_gpus, *spec.tolerations]:
        pod["tolerations"] = [*map(parse_toleration, dict.fromkeys(taints))]
    if spec.priority:
        pod["priorityClassName"] = spec.priority
    _choose_nodes(spec, offers, pod)
    _mount(spec, pod, container)
    selector = {"batch.kubernetes.io/job-name": name}
    service: Json = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    dependents: list[Json] = [
        {"apiVersion": "v1", "kind": "Service", "metadata": meta, "spec": service}
    ]
    if spec.ports:
        ports = list(dict.fromkeys(spec.ports))
        container["ports"] = [{"containerPort": port} for port in ports]
        service["ports"] = [{"name": f"port-{port}", "port": port} for port in ports]
        if (first := port_service(spec, name)) != name:
            only_first = service | {"selector": selector | {_INDEX_KEY: "0"}}
            dependents.append(
                dependents[0] | {"metadata": meta | {"name": first}, "spec": only_first}
            )
    if spec.code:
        data, items = packed(Path(spec.code))
        code = meta | {"name": f"{name}-code"}
        dependents.append(
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": code,
                "immutable": True,
                "binaryData": data,
            }
        )
        pod["volumes"].append({"name": "code", "configMap": {"name": code["name"], "items": items}})
        container["volumeMounts"].append({"name": "code", "mountPath": _CODE})
        container["workingDir"] = _CODE
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": meta
        | {"labels": _given({keys.QUEUE: spec.queue}), "annotations": _terms(spec)},
        "spec": _size(spec)
        | {"template": {"metadata": {"annotations": _needs(spec)}, "spec": pod}},
    }
    return Bundle(job, dependents)


def port_service(spec: JobSpec, name: str) -> str:
    """The name of the Service that leads to the job's first pod, and to no other."""
    return f"{name}-first" if spec.pods > 1 or spec.array else name


def matching(spec: JobSpec, models: Sequence[_OfModel]) -> list[_OfModel]:
    """The GPU models, or their slices, that the spec's `gpu_model` allows."""
    words = (word for word in spec.models.upper().split(",") if word.strip())
    choice = GpuChoice(tuple(f"-{'-'.join(word.split())}-" for word in words))
    return [each for each in models if choice.accepts(each.model)]


def made_up_name(stem: str) -> str:
    return f"{stem}-{''.join(secrets.choice('bcdfghjklmnpqrstvwxz2456789') for _ in range(5))}"


def _stem(spec: JobSpec) -> str:
    """The start of a made-up job name: from the script, or else the program, or else the image."""
    scripts = (word for word in spec.command if word.endswith((".py", ".sh")) and " " not in word)
    programs = (word for word in spec.command[:1] if PurePosixPath(word).name not in _LAUNCHERS)
    source = next(scripts, None) or next(programs, None) or re.split("[:@][^/]*$", spec.image)[0]
    stem = "-".join(re.findall("[a-z0-9]+", PurePosixPath(source).stem.lower()))
    return stem.lstrip("0123456789-")[:30].rstrip("-") or "job"


def _size(spec: JobSpec) -> Json:
    """The Job's spec without its template: how many pods, and how failures count."""
    tasks, at_once = parse_array(spec.array) if spec.array else (range(spec.pods), spec.pods)
    size: Json = {"completionMode": "Indexed", "completions": len(tasks), "parallelism": at_once}
    if spec.array or spec.retries or spec.min_pods:
        size["backoffLimitPerIndex"] = spec.retries
    if not spec.array and (spec.retries or spec.min_pods):
        size["maxFailedIndexes"] = spec.pods - (spec.min_pods or spec.pods)
    elif not spec.array:
        size["backoffLimit"] = 0
    # A drained node is no fault of the job's.
    disruption = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    return size | {
        "podFailurePolicy": {"rules": [disruption]},
        "ttlSecondsAfterFinished": _ENDED_JOBS_STAY,
    }


def _terms(spec: JobSpec) -> dict[str, str]:
    """Gangline's annotations for the Job."""
    limit = spec.time if isinstance(spec.time, str) and spec.time.isalnum() else None
    if spec.seconds and not limit:
        limit = f"{math.ceil(spec.seconds)}s"
    begin = None if spec.begin is None else parse_begin(spec.begin, time.time())
    together = spec.pods > 1 and not spec.min_pods
    return _given(
        {
            keys.TIME_LIMIT: limit,
            keys.PREEMPTIBLE: "true" if spec.preemptible else None,
            keys.MIN_PODS: spec.min_pods,
            keys.SWEEP: "true" if spec.array else None,
            keys.RETRIES: spec.retries if together else None,
            keys.REQUIRED_TOPOLOGY: _level(spec.topology),
            keys.PREFERRED_TOPOLOGY: _level(spec.prefer_topology),
            keys.BEGIN: begin and timestamp(math.ceil(begin)),
            keys.HOLD: "true" if spec.hold else None,
            **spec.prerequisites,
        }
    )


def _needs(spec: JobSpec) -> dict[str, str]:
    """Gangline's annotations for the pods: which GPU models, and what part of a GPU."""
    fraction = f"{spec.gpus:f}".rstrip("0") if 0 < spec.gpus < 1 else None
    return _given(
        {
            keys.GPU_MODELS: spec.models,
            keys.GPU_MEMORY: spec.gpu_memory,
            keys.GPU_SLICES: "true" if spec.is_sliced else None,
            keys.GPU_FRACTION: fraction,
        }
    )


def _level(name: str | None) -> str | None:
    short = {
        "rack": keys.RACK,
        "zone": "topology.kubernetes.io/zone",
        "node": "kubernetes.io/hostname",
    }
    return name and ",".join(short.get(each, each) for each in name.split(","))


def _resources(spec: JobSpec, models: Sequence[Model], offers: Sequence[SliceOffer]) -> Json:
    usable = [each for each in matching(spec, models) if each.per_node >= spec.gpus]
    requests = {}
    for resource, asked, step in ((CPU, spec.cpu, 10), (MEMORY, spec.memory, MIB)):
        shares = [getattr(each, resource) * _part(spec, each) for each in usable]
        if spec.is_sliced:
            shares = [getattr(each, resource) * spec.gpus for each in offers]
        if asked:
            amount = parse_amount(resource, asked)
        else:
            amount = int(min(shares, default=0) // step * step)
        if amount:
            requests[resource] = quantity(resource, amount)
    limits = {MEMORY: requests[MEMORY]} if MEMORY in requests else {}
    if spec.gpus and not spec.is_share:
        limits[_resource(spec, offers)] = str(int(spec.gpus))
    return {"requests": requests, "limits": limits}


def _resource(spec: JobSpec, offers: Sequence[SliceOffer]) -> str:
    """The resource in which the pods ask for their GPUs or slices."""
    if offers:
        return offers[0].resource
    return f"nvidia.com/mig-{spec.mig.replace('+', '.')}" if spec.mig else GPU


def _choose_nodes(spec: JobSpec, offers: Sequence[SliceOffer], pod: Json) -> None:
    if spec.node_selector:
        pod["nodeSelector"] = dict(spec.node_selector)
    # Whole GPUs, and other slices, may go by the same resource on other nodes.
    labels = [each.label for each in offers if each.label]
    if labels and len(labels) == len(offers):
        terms = [
            {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
            for key, value in dict.fromkeys(labels)
        ]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        pod["affinity"] = {"nodeAffinity": required}


def _part(spec: JobSpec, model: Model) -> float:
    """How many GPUs of this model each pod takes, which may be a fraction of one."""
    if not spec.gpu_memory:
        return spec.gpus
    mib = parse_mib(spec.gpu_memory, "--gpu-memory")
    return mib / max(mib, model.card_mib)


def _variables(spec: JobSpec, name: str) -> Iterator[Json]:
    """The container's `env`. torchrun takes each of its flags from PET_ and the flag's name."""
    first = f"{name}-0.{name}"
    workers = str(max(1, int(spec.gpus)))
    own: dict[str, str | Json] = {"PET_NPROC_PER_NODE": workers}
    if spec.array:
        own |= {"GANGLINE_TASK": _INDEX}
        tasks = parse_array(spec.array)[0]
        if _step(tasks) is None:
            own["GANGLINE_TASKS"] = " ".join(map(str, tasks))
    elif spec.min_pods and spec.min_pods < spec.pods:
        own |= {
            "PET_NNODES": f"{spec.min_pods}:{spec.pods}",
            "PET_RDZV_BACKEND": "c10d",
            "PET_RDZV_ENDPOINT": f"{first}:{_PORT}",
            "PET_RDZV_ID": name,
            "PET_MAX_RESTARTS": "100",
        }
    else:
        shared: dict[str, str | Json] = {"NNODES": str(spec.pods), "NODE_RANK": _INDEX}
        shared |= {"MASTER_ADDR": first, "MASTER_PORT": str(_PORT)}
        own |= shared | {f"PET_{key}": value for key, value in shared.items()}
    own |= {key: _verbatim(str(value)) for key, value in spec.env.items()}
    for key, value in own.items():
        yield {"name": key, "value" if isinstance(value, str) else "valueFrom": value}


def _launcher(spec: JobSpec) -> list[str]:
    """A prefix for a sweep's command that sets GANGLINE_TASK, unless the index is the task."""
    tasks = parse_array(spec.array)[0] if spec.array else [0]
    if (step := _step(tasks)) == 1 and not tasks[0]:
        return []
    if step is None and len(tasks) > _MOST_LISTED_TASKS:
        raise InputError(
            f"an --array that is no single range can have {_MOST_LISTED_TASKS:,} tasks"
        )
    return ["sh", "-c", _COUNT_TASK.format(first=tasks[0], step=step) if step else _PICK_TASK, "-"]


def _step(tasks: list[int]) -> int | None:
    """The distance between the tasks' numbers, or None if they are not evenly spaced."""
    step = tasks[1] - tasks[0] if len(tasks) > 1 else 1
    return step if tasks == [*range(tasks[0], tasks[-1] + 1, step)] else None


def _mount(spec: JobSpec, pod: Json, container: Json) -> None:
    """Add the spec's secrets and volumes to the pod.

    A secret with no path gives variables. A volume is a PVC or, if it begins with /, a hostPath.
    """
    sources: list[tuple[Json, str, bool]] = []
    for text in spec.secrets:
        secret, _, path = text.partition(":")
        if path:
            sources.append(({"secret": {"secretName": secret}}, path, True))
        else:
            container.setdefault("envFrom", []).append({"secretRef": {"name": secret}})
    for text in spec.volumes:
        name, path, *options = text.split(":")
        claim = {"persistentVolumeClaim": {"claimName": name}}
        sources.append(
            ({"hostPath": {"path": name}} if name.startswith("/") else claim, path, bool(options))
        )
    for number, (source, path, read_only) in enumerate(sources):
        pod["volumes"].append({"name": f"volume-{number}"} | source)
        container["volumeMounts"].append(
            {"name": f"volume-{number}", "mountPath": path, "readOnly": read_only}
        )


def _verbatim(text: str) -> str:
    """Escape the text, in which Kubernetes would expand `$(NAME)` and halve `$$`."""
    return re.sub(r"\$(?=[$(])|(?<=\$)\$", "$$", text)


def _given(values: dict[str, object]) -> dict[str, str]:
    """The entries whose values are set, as strings."""
    return {key: str(value) for key, value in values.items() if value}
