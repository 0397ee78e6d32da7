"""MPIJob, PyTorchJob and their siblings, which differ in little but their names."""

from collections.abc import Iterator
from typing import ClassVar

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.limits import MOST_ROLES, at_most
from gangline.dialects.core.objects import Conditions, Fields, Kind, Metadata, Object
from gangline.dialects.core.pod_objects import Template
from gangline.dialects.core.store import Store
from gangline.dialects.framework.job import JobDialect, Outline, PodSet, is_for_kai
from gangline.dialects.framework.notice import Notice, approximated
from gangline.dialects.framework.terms import unless_default
from gangline.errors import InputError

_PREFIX = "training.kubeflow.org/"
_WORKER, _LAUNCHER = "worker", "launcher"
_LEADERS = (_LAUNCHER, "master", "chief")


class Replicas(Fields):
    """One entry of a Kubeflow job's replica specs, such as `Worker`."""

    template: Template = field(default_factory=Template)
    replicas: int | None = None
    restart_policy: str = ""


class SchedulingPolicy(Fields):
    """A Kubeflow job's `spec.runPolicy.schedulingPolicy`."""

    min_available: int | None = None
    queue: str = ""
    priority_class: str = ""
    schedule_timeout_seconds: int = 0


class RunPolicy(Fields):
    """A Kubeflow job's `spec.runPolicy`."""

    suspend: bool = False
    scheduling_policy: SchedulingPolicy = field(default_factory=SchedulingPolicy)


class ElasticPolicy(Fields):
    """A PyTorchJob's `spec.elasticPolicy`."""

    min_replicas: int | None = None


class Spec(Fields):
    """The `spec` of any Kubeflow job. Each kind fills in only its own replica specs."""

    mpi_replica_specs: dict[str, Replicas] = {}
    pytorch_replica_specs: dict[str, Replicas] = {}
    tf_replica_specs: dict[str, Replicas] = {}
    xgb_replica_specs: dict[str, Replicas] = {}
    paddle_replica_specs: dict[str, Replicas] = {}
    jax_replica_specs: dict[str, Replicas] = {}
    run_policy: RunPolicy = field(default_factory=RunPolicy)
    elastic_policy: ElasticPolicy = field(default_factory=ElasticPolicy)
    launcher_creation_policy: str = ""


class TrainingObject(Object):
    """A Kubeflow job of any of these kinds."""

    spec: Spec
    status: Conditions = field(default_factory=Conditions)


class Training(JobDialect[TrainingObject]):
    """Reads a Kubeflow job as one gang, with a role for each replica type."""

    switch = ("spec", "runPolicy", "suspend")
    role_label = _PREFIX + "replica-type"
    prefix: ClassVar[str]
    """How the kind's field of replica specs begins: `mpi` for `mpiReplicaSpecs`."""

    def outline(self, job: TrainingObject, store: Store) -> Outline:
        policy = job.spec.run_policy.scheduling_policy
        by_type: dict[str, Replicas] = getattr(job.spec, f"{self.prefix}_replica_specs")
        if not by_type:
            raise InputError(f"it has no {self.prefix}ReplicaSpecs")
        at_most(MOST_ROLES, by_type, "roles")
        sets = [self._pod_set(job, name.lower(), each) for name, each in by_type.items()]
        asked = policy.min_available or 0
        if not asked and is_for_kai(job.metadata, (each.template for each in sets)):
            asked = job.spec.elastic_policy.min_replicas or 0
        if 0 < asked < sum(each.count for each in sets):
            # Users lower minAvailable to leave out a late launcher, but still need that launcher.
            others = sum(each.count for each in sets if each.role != _WORKER and not each.after)
            fewest = max(0, asked - others)
            sets = [replace(s, minimum=fewest) if s.role == _WORKER else s for s in sets]
        roles = [each.role for each in sets if each.count]
        return Outline(
            tuple(sets),
            queue=unless_default(policy.queue),
            priority_class=policy.priority_class,
            ends_with=next(((role,) for role in (*_LEADERS, _WORKER) if role in roles), ()),
        )

    def role(self, pod: Metadata) -> str:
        return (super().role(pod) or pod.labels.get(_PREFIX + "job-role", "")).lower()

    def is_suspended(self, job: TrainingObject) -> bool:
        return job.spec.run_policy.suspend

    def has_stopped(self, job: TrainingObject) -> bool:
        return job.status.is_("Suspended")

    def is_over(self, job: TrainingObject) -> bool:
        return job.status.is_("Succeeded", "Failed")

    def notices(self, owner: TrainingObject) -> Iterator[Notice]:
        if owner.spec.run_policy.scheduling_policy.schedule_timeout_seconds:
            yield approximated("scheduleTimeoutSeconds", "a gang waits whole, with no timeout")

    def _pod_set(self, job: TrainingObject, role: str, replicas: Replicas) -> PodSet:
        labels = {_PREFIX + "job-name": job.metadata.name, self.role_label: role}
        count = 1 if replicas.replicas is None else replicas.replicas
        spec = replace(replicas.template.spec, restart_policy=replicas.restart_policy or "Never")
        return PodSet(role, replace(replicas.template, spec=spec).labelled(labels), count)


def _kind(name: str, version: str = "v1", also: tuple[str, ...] = ()) -> Kind:
    plural = f"{name.lower()}s"
    return Kind(f"kubeflow.org/{version}", name, plural, TrainingObject, optional=True, also=also)


class MPIJob(Training):
    """Reads an MPIJob, whose launcher may be made only once its workers are ready."""

    name, prefix = "MPIJob", "mpi"
    kind = _kind(name, "v2beta1", also=("v1",))

    def _pod_set(self, job: TrainingObject, role: str, replicas: Replicas) -> PodSet:
        pods = super()._pod_set(job, role, replicas)
        if role == _WORKER:
            return replace(pods, count=replicas.replicas or 0)
        waits = job.spec.launcher_creation_policy == "WaitForWorkersReady"
        return replace(pods, after=(_WORKER,)) if waits else pods


class PyTorchJob(Training):
    """Reads a PyTorchJob from its `pytorchReplicaSpecs`."""

    name, prefix = "PyTorchJob", "pytorch"
    kind = _kind(name)


class TFJob(Training):
    """Reads a TFJob from its `tfReplicaSpecs`."""

    name, prefix = "TFJob", "tf"
    kind = _kind(name)


class XGBoostJob(Training):
    """Reads an XGBoostJob from its `xgbReplicaSpecs`."""

    name, prefix = "XGBoostJob", "xgb"
    kind = _kind(name)


class PaddleJob(Training):
    """Reads a PaddleJob from its `paddleReplicaSpecs`."""

    name, prefix = "PaddleJob", "paddle"
    kind = _kind(name)


class JAXJob(Training):
    """Reads a JAXJob from its `jaxReplicaSpecs`."""

    name, prefix = "JAXJob", "jax"
    kind = _kind(name)


KUBEFLOW_JOBS = (MPIJob(), PyTorchJob(), TFJob(), XGBoostJob(), PaddleJob(), JAXJob())
