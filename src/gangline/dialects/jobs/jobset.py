"""JobSet, and the TrainJob that makes one from a runtime."""

from collections.abc import Iterator
from functools import reduce
from typing import TypeVar

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.limits import Few, Roles
from gangline.dialects.core.objects import (
    Conditions,
    Fields,
    Kind,
    Metadata,
    Object,
    ResourceRequirements,
)
from gangline.dialects.core.pod_objects import (
    Affinity,
    Container,
    PodSpec,
    Template,
    TolerationSpec,
)
from gangline.dialects.core.store import Store
from gangline.dialects.framework.hypernodes import NetworkTopology, in_network
from gangline.dialects.framework.job import JobDialect, Outline, PodSet
from gangline.dialects.framework.topology import checked_label
from gangline.dialects.jobs.job import JobSpec
from gangline.errors import InputError
from gangline.model.blockers import OwnerMissing
from gangline.model.facts import Locality, Stage

_ROLE = "jobset.sigs.k8s.io/replicatedjob-name"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"


class JobTemplate(Fields):
    """The `template` of a JobSet's replicated job."""

    metadata: Metadata = field(default_factory=Metadata)
    spec: JobSpec = field(default_factory=JobSpec)


class Dependency(Fields):
    """One of a replicated job's `dependsOn`, or of a TrainJob override's `targetJobs`."""

    name: str
    status: str = "Ready"


class ReplicatedJob(Fields):
    """One of a JobSet's `spec.replicatedJobs`."""

    name: str
    template: JobTemplate = field(default_factory=JobTemplate)
    replicas: int = 1
    depends_on: Few[Dependency] = ()


class Policy(Fields):
    """A JobSet's `spec.startupPolicy` or `spec.successPolicy`."""

    startup_policy_order: str = ""
    operator: str = "All"
    target_replicated_jobs: tuple[str, ...] = ()


class SetSpec(Fields):
    """A JobSet's `spec`."""

    replicated_jobs: Roles[ReplicatedJob] = ()
    suspend: bool = False
    startup_policy: Policy = field(default_factory=Policy)
    success_policy: Policy = field(default_factory=Policy)


class SetObject(Object):
    """A JobSet."""

    spec: SetSpec
    status: Conditions = field(default_factory=Conditions)


class SetTemplate(Fields):
    """A training runtime's `spec.template`, from which the JobSet is made."""

    metadata: Metadata = field(default_factory=Metadata)
    spec: SetSpec = field(default_factory=SetSpec)


class Mpi(Fields):
    """A training runtime's `spec.mlPolicy.mpi`."""

    run_launcher_as_node: bool = False


class MlPolicy(Fields):
    """A training runtime's `spec.mlPolicy`."""

    num_nodes: int = 1
    mpi: Mpi = field(default_factory=Mpi)


class VolcanoPolicy(Fields):
    """A training runtime's `spec.podGroupPolicy.volcano`."""

    network_topology: NetworkTopology | None = None


class GroupPolicy(Fields):
    """A training runtime's `spec.podGroupPolicy`."""

    volcano: VolcanoPolicy = field(default_factory=VolcanoPolicy)


class RuntimeSpec(Fields):
    """A training runtime's `spec`."""

    pod_group_policy: GroupPolicy = field(default_factory=GroupPolicy)
    ml_policy: MlPolicy = field(default_factory=MlPolicy)
    template: SetTemplate = field(default_factory=SetTemplate)


class RuntimeObject(Object):
    """A TrainingRuntime or a ClusterTrainingRuntime."""

    spec: RuntimeSpec


class RuntimeReference(Fields):
    """A TrainJob's `spec.runtimeRef`."""

    name: str
    kind: str = "ClusterTrainingRuntime"


class Trainer(Fields):
    """A TrainJob's `spec.trainer`."""

    num_nodes: int | None = None
    resources_per_node: ResourceRequirements | None = None


class RuntimePatch(Fields):
    """One of a TrainJob's `spec.runtimePatches`."""

    training_runtime_spec: RuntimeSpec = field(default_factory=RuntimeSpec)


class Override(Fields):
    """One of a TrainJob's `podTemplateOverrides` or `podSpecOverrides`, which predate patches."""

    target_jobs: Few[Dependency] = ()
    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec | None = None
    affinity: Affinity | None = None
    node_selector: dict[str, str] = {}
    tolerations: tuple[TolerationSpec, ...] = ()


class TrainSpec(Fields):
    """A TrainJob's `spec`."""

    runtime_ref: RuntimeReference
    trainer: Trainer = field(default_factory=Trainer)
    suspend: bool = False
    runtime_patches: Few[RuntimePatch] = ()
    pod_template_overrides: Few[Override] = ()
    pod_spec_overrides: Few[Override] = ()


class TrainObject(Object):
    """A TrainJob."""

    spec: TrainSpec
    status: Conditions = field(default_factory=Conditions)


_Job = TypeVar("_Job", SetObject, TrainObject)


class _Sets(JobDialect[_Job]):
    """What JobSet and TrainJob share: their role label, suspension and end."""

    role_label = _ROLE

    def is_suspended(self, job: _Job) -> bool:
        return job.spec.suspend

    def has_stopped(self, job: _Job) -> bool:
        return job.status.is_("Suspended")

    def is_over(self, job: _Job) -> bool:
        return job.status.is_("Completed", "Complete", "Failed")


class JobSet(_Sets[SetObject]):
    """Reads a JobSet as one gang, with a role for each replicated job."""

    name = "JobSet"
    kind = Kind("jobset.x-k8s.io/v1alpha2", name, "jobsets", SetObject, optional=True)

    def outline(self, job: SetObject, store: Store) -> Outline:
        if not job.spec.replicated_jobs:
            raise InputError("it has no replicatedJobs")
        return _outline(job.metadata.name, job.metadata, job.spec)


def _trainer_kind(name: str, fields: type[Object], *, namespaced: bool = True) -> Kind:
    version = "trainer.kubeflow.org/v1alpha1"
    return Kind(version, name, f"{name.lower()}s", fields, namespaced, optional=True)


class TrainJob(_Sets[TrainObject]):
    """Reads a TrainJob from its JobSet or, until that is made, from its runtime."""

    name = "TrainJob"
    takes_marks = False
    kind = _trainer_kind(name, TrainObject)
    runtimes = (
        _trainer_kind("ClusterTrainingRuntime", RuntimeObject, namespaced=False),
        _trainer_kind("TrainingRuntime", RuntimeObject),
    )

    def outline(self, job: TrainObject, store: Store) -> Outline:
        meta, wanted = job.metadata, job.spec.runtime_ref
        cluster_wide, namespaced = self.runtimes
        kind = namespaced if wanted.kind == "TrainingRuntime" else cluster_wide
        namespace = meta.namespace if kind.namespaced else ""
        found = store.get(kind, (namespace, wanted.name), RuntimeObject)
        runtime = found.spec if found else _bare_runtime()
        made = store.get(JobSet.kind, (meta.namespace, meta.name), SetObject)
        if made and (owner := made.metadata.controller) and owner.uid == meta.uid:
            outline = _outline(meta.name, made.metadata, made.spec)
        else:
            spec = runtime.template.spec
            jobs = tuple(_sized(each, runtime, job.spec) for each in spec.replicated_jobs)
            outline = _outline(
                meta.name, runtime.template.metadata, replace(spec, replicated_jobs=jobs)
            )
            if not found:
                return replace(outline, blocker=OwnerMissing(kind.name, wanted.name))
        network = in_network(runtime.pod_group_policy.volcano.network_topology, store)
        return replace(outline, localities=(*outline.localities, *network))


def _outline(name: str, meta: Metadata, spec: SetSpec) -> Outline:
    sets: list[PodSet] = []
    localities: list[Locality] = []
    for job in spec.replicated_jobs:
        after = tuple(each.name for each in job.depends_on)
        if unknown := set(after) - {each.role for each in sets}:
            problem = f"{job.name} depends on {min(unknown)}, which does not come before it"
            raise InputError(problem, value=min(unknown))
        if spec.startup_policy.startup_policy_order == "InOrder" and sets:
            after = (sets[-1].role,)
        # With both kinds of dependency, the pods are due no sooner than the completion.
        completed = tuple(each.name for each in job.depends_on if each.status == "Complete")
        pods = job.template.spec
        template = pods.template.labelled({"jobset.sigs.k8s.io/jobset-name": name, _ROLE: job.name})
        if alone := (meta.annotations | job.template.metadata.annotations).get(_EXCLUSIVE):
            key = checked_label(alone)
            localities.append(Locality(key, True, (job.name,), pods.at_once, exclusive=True))
        sets.append(
            PodSet(
                job.name,
                template,
                job.replicas * pods.at_once,
                after=completed or after,
                stage=Stage.SUCCEEDED if completed else Stage.READY,
                in_all=job.replicas * pods.in_all,
                # With exclusive placement, JobSet refuses a job's pods until its first is bound.
                is_late=bool(alone),
            )
        )
    return Outline(
        tuple(sets),
        ends_with=spec.success_policy.target_replicated_jobs,
        ends_with_any=spec.success_policy.operator == "Any",
        localities=tuple(localities),
    )


def _bare_runtime() -> RuntimeSpec:
    """A stand-in for a missing runtime, with enough in it to tell a TrainJob's size."""
    pods = JobSpec(template=Template(spec=PodSpec(containers=(Container(name=_NODE),))))
    jobs = (ReplicatedJob(name=_NODE, template=JobTemplate(spec=pods)),)
    return RuntimeSpec(template=SetTemplate(spec=SetSpec(replicated_jobs=jobs)))


def _sized(job: ReplicatedJob, runtime: RuntimeSpec, train: TrainSpec) -> ReplicatedJob:
    """A runtime's replicated job, with the TrainJob's node count, resources and patches."""
    pods, policy = job.template.spec, runtime.ml_policy
    spec = pods.template.spec
    has_nodes = _NODE in {j.name for j in runtime.template.spec.replicated_jobs}
    is_trainer = job.template.metadata.labels.get(_STEP) == "trainer"
    is_node = job.name == _NODE or (is_trainer and not has_nodes)
    if is_node:
        nodes = policy.num_nodes if train.trainer.num_nodes is None else train.trainer.num_nodes
        count = max(1, nodes - 1) if policy.mpi.run_launcher_as_node else nodes
        pods = replace(pods, parallelism=count, completions=count)
    if (is_node or is_trainer) and (size := train.trainer.resources_per_node):
        sized = (_resized(c, size) if c.name == _NODE else c for c in spec.containers)
        spec = replace(spec, containers=tuple(sized))
    template = reduce(_patched, _patches(job.name, train), replace(pods.template, spec=spec))
    return replace(job, template=replace(job.template, spec=replace(pods, template=template)))


def _resized(container: Container, size: ResourceRequirements) -> Container:
    """The runtime's container, which keeps each amount that the TrainJob does not give."""
    own = container.resources or ResourceRequirements()
    # An extended resource's request and limit must be equal, so either one replaces both.
    extended = {name: n for name, n in (size.limits | size.requests).items() if "/" in name}
    merged = ResourceRequirements(
        requests=own.requests | size.requests | extended,
        limits=own.limits | size.limits | extended,
        claims=(*own.claims, *(each for each in size.claims if each not in own.claims)),
    )
    return replace(container, resources=merged)


def _patches(name: str, train: TrainSpec) -> Iterator[Template]:
    for old in (*train.pod_spec_overrides, *train.pod_template_overrides):
        if any(target.name == name for target in old.target_jobs):
            spec = old.spec or PodSpec(
                node_selector=old.node_selector, tolerations=old.tolerations, affinity=old.affinity
            )
            yield Template(metadata=old.metadata, spec=spec)
    for patch in train.runtime_patches:
        jobs = patch.training_runtime_spec.template.spec.replicated_jobs
        yield from (job.template.spec.template for job in jobs if job.name == name)


def _patched(template: Template, patch: Template) -> Template:
    old, new = template.spec, patch.spec
    spec = replace(
        old,
        node_selector=old.node_selector | new.node_selector,
        tolerations=new.tolerations or old.tolerations,
        affinity=new.affinity or old.affinity,
        scheduling_gates=new.scheduling_gates or old.scheduling_gates,
    )
    labelled = template.labelled(patch.metadata.labels)
    return replace(labelled.annotated(patch.metadata.annotations), spec=spec)
