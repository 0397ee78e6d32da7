"""KubeRay's RayCluster and RayJob. Each cluster of a RayService is a job of its own."""

from collections.abc import Collection, Iterator

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.limits import Roles
from gangline.dialects.core.objects import (
    Conditions,
    Fields,
    Kind,
    Metadata,
    Object,
    ResourceRequirements,
    parse_timestamp,
)
from gangline.dialects.core.pod_objects import Container, PodSpec, Template
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.job import JobDialect, Outcome, Outline, PodSet, is_for_kai
from gangline.dialects.framework.notice import Notice
from gangline.errors import InputError
from gangline.model.facts import Gang

_GROUP, _TYPE = "ray.io/group", "ray.io/node-type"
_HEAD, _SUBMITTER = "headgroup", "ray.io/submitter"
_OLDER = ("v1alpha1",)


def _container(name: str, cpu: str, memory: str) -> Container:
    return Container(
        name=name, resources=ResourceRequirements(requests={"cpu": cpu, "memory": memory})
    )


# KubeRay adds these containers to pods, and leaves them out of its own resource sums.
_AUTOSCALER = _container("autoscaler", "500m", "512Mi")
_WAITER = _container("wait-gcs-ready", "200m", "256Mi")
_DEFAULT_SUBMITTER = _container("ray-job-submitter", "500m", "200Mi")


class Head(Fields):
    """A RayCluster's `spec.headGroupSpec`."""

    template: Template


class Workers(Fields):
    """One of a RayCluster's `spec.workerGroupSpecs`."""

    group_name: str
    template: Template
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False


class Autoscaler(Fields):
    """A RayCluster's `spec.autoscalerOptions`."""

    resources: ResourceRequirements | None = None


class ClusterSpec(Fields):
    """A RayCluster's `spec`, or a RayJob's `spec.rayClusterSpec`."""

    head_group_spec: Head
    worker_group_specs: Roles[Workers] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: Autoscaler = field(default_factory=Autoscaler)
    suspend: bool = False


class ClusterStatus(Conditions):
    """A RayCluster's `status`."""

    state: str = ""


class ClusterObject(Object):
    """A RayCluster."""

    spec: ClusterSpec
    status: ClusterStatus = field(default_factory=ClusterStatus)


class JobSpec(Fields):
    """A RayJob's `spec`."""

    ray_cluster_spec: ClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: Template | None = None
    shutdown_after_job_finishes: bool = False
    suspend: bool = False


class JobStatus(Fields):
    """A RayJob's `status`."""

    job_deployment_status: str = ""
    ray_cluster_name: str = ""
    job_status: str = ""
    reason: str = ""
    end_time: str | None = None


class JobObject(Object):
    """A RayJob."""

    spec: JobSpec
    status: JobStatus = field(default_factory=JobStatus)


class RayCluster(JobDialect[ClusterObject]):
    """Reads a RayCluster as one gang, with a role for its head and for each worker group."""

    name = "RayCluster"
    kind = Kind("ray.io/v1", name, "rayclusters", ClusterObject, optional=True, also=_OLDER)
    role_label = _GROUP

    def outline(self, job: ClusterObject, store: Store) -> Outline:
        return _outline(job.metadata, list(_pod_sets(job.metadata, job.spec)))

    def counts(self, pod: Metadata) -> bool:
        return pod.labels.get(_TYPE) != "redis-cleanup"

    def is_suspended(self, job: ClusterObject) -> bool:
        return job.spec.suspend

    def has_stopped(self, job: ClusterObject) -> bool:
        return job.status.state == "suspended" or job.status.is_("RayClusterSuspended")

    def is_over(self, job: ClusterObject) -> bool:
        return False

    def notices(self, owner: ClusterObject) -> Iterator[Notice]:
        return _notices(owner.spec)


class RayJob(JobDialect[JobObject]):
    """Reads a RayJob as one gang: its cluster, and the submitter that follows the cluster."""

    name = "RayJob"
    kind = Kind("ray.io/v1", name, "rayjobs", JobObject, optional=True, also=_OLDER)

    def outline(self, job: JobObject, store: Store) -> Outline:
        spec = job.spec
        if not spec.ray_cluster_spec and not spec.cluster_selector:
            raise InputError("it needs a rayClusterSpec or a clusterSelector")
        cluster = None if spec.cluster_selector else spec.ray_cluster_spec
        name = job.metadata.namespace, job.status.ray_cluster_name
        if cluster and (made := store.get(RayCluster.kind, name, ClusterObject)):
            cluster = made.spec  # The cluster may have been scaled since it was made.
        sets = list(_pod_sets(job.metadata, cluster)) if cluster else []
        submitter = spec.submitter_pod_template or Template(
            spec=PodSpec(containers=(_DEFAULT_SUBMITTER,))
        )
        if spec.submission_mode == "SidecarMode" and sets:
            sets[0] = replace(sets[0], template=_with(sets[0].template, _DEFAULT_SUBMITTER))
        if spec.submission_mode not in ("K8sJobMode", ""):
            return replace(_outline(job.metadata, sets), ends_with=(_HEAD,))
        submitter = replace(submitter, spec=replace(submitter.spec, restart_policy="Never"))
        after = tuple(each.role for each in sets if each.needed)
        sets.append(PodSet(_SUBMITTER, submitter, 1, after=after))
        return replace(_outline(job.metadata, sets), ends_with=(_SUBMITTER,))

    def declare(
        self, gang: Gang, owner: JobObject, members: Collection[Member], store: Store
    ) -> Gang:
        if self.is_over(owner) and not owner.spec.shutdown_after_job_finishes:
            return replace(gang, admission=None)  # The cluster stays, and replaces its pods.
        return super().declare(gang, owner, members, store)

    def role(self, pod: Metadata) -> str:
        return pod.labels.get(_GROUP, _SUBMITTER) if _TYPE in pod.labels else _SUBMITTER

    def is_suspended(self, job: JobObject) -> bool:
        return job.spec.suspend

    def can_suspend(self, job: JobObject, store: Store) -> bool:
        return job.spec.shutdown_after_job_finishes and not job.spec.cluster_selector

    def has_stopped(self, job: JobObject) -> bool:
        return job.status.job_deployment_status == "Suspended"

    def is_over(self, job: JobObject) -> bool:
        return job.status.job_deployment_status in ("Complete", "Failed", "ValidationFailed")

    def outcome(self, job: JobObject) -> Outcome:
        status = job.status
        succeeded = (status.job_deployment_status, status.job_status) == ("Complete", "SUCCEEDED")
        return Outcome(succeeded, parse_timestamp(status.end_time), status.reason)

    def notices(self, owner: JobObject) -> Iterator[Notice]:
        if owner.spec.ray_cluster_spec:
            yield from _notices(owner.spec.ray_cluster_spec)


def _outline(meta: Metadata, sets: list[PodSet]) -> Outline:
    return Outline(tuple(sets), priority_class=meta.labels.get("ray.io/priority-class-name", ""))


def _pod_sets(job: Metadata, spec: ClusterSpec) -> Iterator[PodSet]:
    """The head and each worker group. A cluster needs all its replicas, unless it autoscales.

    KAI goes by a group's `minReplicas` in any case, if that is not 0.
    """
    head, scales = spec.head_group_spec.template, spec.enable_in_tree_autoscaling
    for_kai = is_for_kai(job, [head])
    if scales:
        size = spec.autoscaler_options.resources or _AUTOSCALER.resources
        head = _with(head, replace(_AUTOSCALER, resources=size))
    yield PodSet(_HEAD, head.labelled({_GROUP: _HEAD, _TYPE: "head"}), 1)
    names = {_HEAD}
    for group in spec.worker_group_specs:
        name = group.group_name
        hosts = 0 if group.suspend else group.num_of_hosts
        if name in names:
            raise InputError(f"two groups are called {name}; rename one", value=name)
        names.add(name)
        pods = replace(
            group.template.spec, init_containers=(*group.template.spec.init_containers, _WAITER)
        )
        template = replace(group.template, spec=pods).labelled({_GROUP: name, _TYPE: "worker"})
        replicas = min(max(group.replicas, group.min_replicas), group.max_replicas)
        is_elastic = scales or (for_kai and group.min_replicas > 0)
        fewest = group.min_replicas * hosts if is_elastic else None
        yield PodSet(name, template, replicas * hosts, fewest)


def _with(template: Template, sidecar: Container) -> Template:
    containers = (*template.spec.containers, sidecar)
    return replace(template, spec=replace(template.spec, containers=containers))


def _notices(spec: ClusterSpec) -> Iterator[Notice]:
    if not spec.enable_in_tree_autoscaling:
        return
    for group in spec.worker_group_specs:
        if group.num_of_hosts > 1 and group.max_replicas > group.min_replicas:
            effect = "its replicas past minReplicas are placed pod by pod"
            yield Notice(
                f"scales the multi-host group {group.group_name}, and {effect}", "numOfHosts"
            )
