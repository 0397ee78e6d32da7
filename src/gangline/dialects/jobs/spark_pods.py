"""The pods that Spark makes for a SparkApplication, whose size no pod template gives.

The operator turns some fields into Spark's properties, from which Spark builds a pod. The
operator's webhook then applies the other fields to that pod.
"""

import re

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.limits import Few
from gangline.dialects.core.objects import Fields, Metadata, Named, Quantities, ResourceRequirements
from gangline.dialects.core.pod_objects import Affinity, Container, Template, TolerationSpec, Volume
from gangline.errors import InputError
from gangline.model.quantity import parse_milli

DRIVER, EXECUTOR = "driver", "executor"
APP_NAME, ROLE = "sparkoperator.k8s.io/app-name", "spark-role"

_KUBERNETES = "spark.kubernetes."
_MIB = 2**20
_BYTES = re.compile("([0-9]{1,18})(?:([kmgtp])b?|(b))?")
_UNITS = {letter: 1 << 10 * power for power, letter in enumerate("bkmgtp")}
_FACTOR = re.compile(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+")
_MADE_BY_SPARK = "OnDemand"


class Gpu(Fields):
    """The `gpu` of a SparkApplication's driver or executor."""

    name: str = ""
    quantity: int = 0


class Part(Fields):
    """A SparkApplication's `spec.driver` or `spec.executor`."""

    template: Template = field(default_factory=Template)
    instances: int | None = None
    cores: int | float | None = None
    core_request: str | None = None
    core_limit: str | None = None
    memory: str | None = None
    memory_limit: str | None = None
    memory_overhead: str | None = None
    gpu: Gpu = field(default_factory=Gpu)
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    scheduler_name: str = ""
    priority_class_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[TolerationSpec, ...] = ()
    sidecars: Few[Container] = ()
    init_containers: Few[Container] = ()
    volume_mounts: tuple[Named, ...] = ()
    host_network: bool = False
    termination_grace_period_seconds: int | None = None


class Allocation(Fields):
    """A SparkApplication's `spec.dynamicAllocation`."""

    enabled: bool = False
    initial_executors: int | None = None
    min_executors: int | None = None


class BatchOptions(Fields):
    """A SparkApplication's `spec.batchSchedulerOptions`."""

    queue: str = ""
    priority_class_name: str = ""


class Spec(Fields):
    """A SparkApplication's `spec`."""

    driver: Part = field(default_factory=Part)
    executor: Part = field(default_factory=Part)
    type: str = "Scala"
    mode: str = "cluster"
    suspend: bool = False
    spark_conf: dict[str, str] = {}
    memory_overhead_factor: str = ""
    node_selector: dict[str, str] = {}
    volumes: tuple[Volume, ...] = ()
    dynamic_allocation: Allocation = field(default_factory=Allocation)
    batch_scheduler: str = ""
    batch_scheduler_options: BatchOptions = field(default_factory=BatchOptions)

    def part(self, role: str) -> Part:
        return self.driver if role == DRIVER else self.executor

    def is_on(self, key: str) -> bool:
        return self.spark_conf.get(key, "").strip().lower() == "true"

    def number(self, given: int | None, key: str, default: int = 0) -> int:
        """A field's value, or else that of the property which the field stands for."""
        if given is not None or key not in self.spark_conf:
            return default if given is None else given
        if not re.fullmatch("[0-9]{1,10}", (text := self.spark_conf[key]).strip()):
            raise InputError(f"{key} is {text!r}; give a whole number", value=key)
        return int(text)

    def under(self, prefix: str) -> dict[str, str]:
        """The properties that begin with the prefix, by the rest of their names."""
        found = self.spark_conf.items()
        return {key.removeprefix(prefix): value for key, value in found if key.startswith(prefix)}


def scheduler_of(app: Spec, role: str) -> str:
    part, conf = app.part(role), app.spark_conf
    return (
        app.batch_scheduler
        or part.scheduler_name
        or conf.get(f"{_KUBERNETES}{role}.scheduler.name")
        or conf.get(f"{_KUBERNETES}scheduler.name")
        or part.template.spec.scheduler_name
    )


def pod_template(meta: Metadata, app: Spec, role: str) -> Template:
    """The driver's pod, or an executor's. May raise InputError."""
    part, own = app.part(role), f"{_KUBERNETES}{role}."
    base, grace = part.template.spec, part.termination_grace_period_seconds
    selector = app.under(f"{_KUBERNETES}node.selector.") | app.node_selector
    selector |= app.under(f"{own}node.selector.") | part.node_selector
    spec = replace(
        base,
        containers=(*_sized_containers(app, role), *part.sidecars),
        init_containers=(*base.init_containers, *part.init_containers),
        restart_policy="Never",
        scheduler_name=scheduler_of(app, role),
        priority_class_name=part.priority_class_name or base.priority_class_name,
        node_selector=base.node_selector | selector,
        affinity=part.affinity or base.affinity,
        tolerations=(*base.tolerations, *part.tolerations),
        host_network=part.host_network or base.host_network,
        volumes=(*base.volumes, *_claimed_volumes(app, part)),
    )
    if grace is not None:
        spec = replace(spec, termination_grace_period_seconds=grace)
    passed_on = {k: v for k, v in meta.labels.items() if not k.startswith("kueue.x-k8s.io/")}
    labels = app.under(f"{own}label.") | passed_on | part.labels | {APP_NAME: meta.name, ROLE: role}
    notes = app.under(f"{own}annotation.") | part.annotations
    return replace(part.template, spec=spec).labelled(labels).annotated(notes)


def _sized_containers(app: Spec, role: str) -> list[Container]:
    """The template's containers. Spark runs in the one that has its name, or else in the first."""
    name = f"spark-kubernetes-{role}"
    containers = [*app.part(role).template.spec.containers] or [Container(name=name)]
    index = next((i for i, each in enumerate(containers) if each.name == name), 0)
    size = _resources(app, role, containers[index].resources or ResourceRequirements())
    containers[index] = replace(containers[index], resources=size)
    return containers


def _resources(app: Spec, role: str, base: ResourceRequirements) -> ResourceRequirements:
    part, conf = app.part(role), app.spark_conf
    cpu = (
        part.core_request
        or conf.get(f"{_KUBERNETES}{role}.request.cores")
        or part.cores
        or conf.get(f"spark.{role}.cores", 1)
    )
    memory = f"{_mebibytes(app, role)}Mi"
    limits: Quantities = {"memory": memory}
    if part.memory_limit:
        limits["memory"] = _memory_limit(part.memory_limit)
    if most := part.core_limit or conf.get(f"{_KUBERNETES}{role}.limit.cores"):
        limits["cpu"] = most
    devices = app.under(f"spark.{role}.resource.")
    for key, vendor in devices.items():
        if (device := key.removesuffix(".vendor")) != key:
            limits[f"{vendor}/{device}"] = devices.get(f"{device}.amount", 0)
    if part.gpu.name and part.gpu.quantity > 0:
        limits[part.gpu.name] = part.gpu.quantity
    requests = base.requests | {"cpu": cpu, "memory": memory}
    return replace(base, requests=requests, limits=base.limits | limits)


def _memory_limit(text: str) -> str:
    """Spark never sees this field. The operator takes Java's units for it, and Kubernetes' too."""
    quantity = re.sub("(?i)([kmgtp])b?$", lambda unit: f"{unit[1].upper()}i", text.strip())
    parse_milli(quantity)
    return quantity


def _mebibytes(app: Spec, role: str) -> int:
    """The pod's memory: the heap, its overhead, and what an executor keeps outside both."""
    part, conf = app.part(role), app.spark_conf
    total = heap = _in_mebibytes(part.memory or conf.get(f"spark.{role}.memory", "1g"))
    if overhead := part.memory_overhead or conf.get(f"spark.{role}.memoryOverhead"):
        total += _in_mebibytes(overhead)
    else:
        least = _in_mebibytes(conf.get(f"spark.{role}.minMemoryOverhead", "384m"))
        total += max(least, int(heap * _overhead_factor(app, role)))
    if role == EXECUTOR and app.type == "Python":
        total += _in_mebibytes(conf.get("spark.executor.pyspark.memory", "0"))
    if role == EXECUTOR and app.is_on("spark.memory.offHeap.enabled"):
        total += _in_mebibytes(conf.get("spark.memory.offHeap.size", "0"), unit="b")
    return total


def _overhead_factor(app: Spec, role: str) -> float:
    text = (
        app.spark_conf.get(f"spark.{role}.memoryOverheadFactor")
        or app.spark_conf.get(f"{_KUBERNETES}memoryOverheadFactor")
        or app.memory_overhead_factor
        or ("0.4" if app.type in ("Python", "R") else "0.1")
    )
    if not _FACTOR.fullmatch(text.strip()):
        raise InputError(f"{text!r} is no memoryOverheadFactor; write it like 0.1", value=text)
    return float(text)


def _in_mebibytes(text: str, unit: str = "m") -> int:
    """An amount of memory as Java writes it. A bare number is in the `unit`."""
    if not (match := _BYTES.fullmatch(text.strip().lower())):
        raise InputError(f"{text!r} is no memory to Spark; write it like 512m or 2g", value=text)
    return int(match[1]) * _UNITS[match[2] or match[3] or unit] // _MIB


def _claimed_volumes(app: Spec, part: Part) -> list[Volume]:
    mounted = {each.name for each in part.volume_mounts}
    return [
        each
        for each in app.volumes
        if each.name in mounted
        and (claim := each.persistent_volume_claim)
        and claim.claim_name != _MADE_BY_SPARK
    ]
