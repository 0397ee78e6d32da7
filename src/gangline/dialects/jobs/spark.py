"""The SparkApplication of Kubeflow's operator: a driver, and the executors that it makes."""

from collections.abc import Collection

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.objects import (
    DEFAULT_SCHEDULER,
    Fields,
    Json,
    Kind,
    Object,
    parse_timestamp,
)
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.job import JobDialect, Outcome, Outline, PodSet
from gangline.dialects.framework.terms import unless_default
from gangline.dialects.jobs.spark_pods import (
    APP_NAME,
    DRIVER,
    EXECUTOR,
    ROLE,
    Spec,
    pod_template,
    scheduler_of,
)
from gangline.model.facts import Gang, Patience, Role, Stage

_DYNAMIC = "spark.dynamicAllocation."
_BEFORE_SUBMITTING = ("", "SUSPENDED", "RESUMING", "PENDING_RERUN", "SUBMISSION_FAILED")
_HOLDS_LAST = Patience(300.0, while_waiting=False)


class State(Fields):
    """A SparkApplication's `status.applicationState`."""

    state: str = ""


class Status(Fields):
    """A SparkApplication's `status`."""

    application_state: State = field(default_factory=State)
    termination_time: str | None = None


class AppObject(Object):
    """A SparkApplication."""

    spec: Spec
    status: Status = field(default_factory=Status)

    @property
    def state(self) -> str:
        return self.status.application_state.state


class SparkApplication(JobDialect[AppObject]):
    """Reads a SparkApplication as one gang, whose driver starts only with room for executors."""

    name = "SparkApplication"
    kind = Kind(
        "sparkoperator.k8s.io/v1beta2",
        name,
        "sparkapplications",
        AppObject,
        optional=True,
        also=("v1beta1",),
    )
    role_label = ROLE
    name_label = APP_NAME  # An executor's controller is the driver's pod.
    takes_marks = False
    can_be_busy = True

    def outline(self, job: AppObject, store: Store) -> Outline:
        spec, options = job.spec, job.spec.batch_scheduler_options
        driver, executor = (pod_template(job.metadata, spec, role) for role in (DRIVER, EXECUTOR))
        if spec.batch_scheduler == "yunikorn" and options.queue:
            driver, executor = (t.labelled({"queue": options.queue}) for t in (driver, executor))
        executors = PodSet(EXECUTOR, executor, *_executors(spec), is_late=True)
        if spec.mode in ("cluster", ""):
            executors = replace(executors, after=(DRIVER,), stage=Stage.RUNNING, is_server=True)
            outline = Outline((PodSet(DRIVER, driver, 1), executors), ends_with=(DRIVER,))
        else:  # The driver runs where spark-submit does, and has no pod of its own.
            outline = Outline((executors,))
        if spec.batch_scheduler != "volcano":
            return outline
        queue = unless_default(options.queue)
        return replace(outline, queue=queue, priority_class=options.priority_class_name)

    def declare(
        self, gang: Gang, owner: AppObject, members: Collection[Member], store: Store
    ) -> Gang:
        """A driver may work for hours with no executors, so their absence damages nothing.

        A queued job keeps their room all the while. Any other goes on pod by pod.
        """
        gang = super().declare(gang, owner, members, store)
        if gang.admission:
            return replace(gang, roles=tuple(map(_never_overdue, gang.roles)))
        return replace(gang, patience=_HOLDS_LAST)

    def name_scheduler(self, job: AppObject, data: Json, scheduler: str) -> None:
        for role in (DRIVER, EXECUTOR):
            if scheduler_of(job.spec, role) in ("", DEFAULT_SCHEDULER):
                data["spec"].setdefault(role, {})["schedulerName"] = scheduler

    def is_suspended(self, job: AppObject) -> bool:
        return job.spec.suspend

    def is_busy(self, job: AppObject) -> bool:
        """If the job changes while spark-submit runs, the operator submits it again, and fails."""
        return not job.spec.suspend and job.state in _BEFORE_SUBMITTING

    def has_stopped(self, job: AppObject) -> bool:
        return job.state == "SUSPENDED"

    def is_over(self, job: AppObject) -> bool:
        return job.state in ("COMPLETED", "FAILED")

    def outcome(self, job: AppObject) -> Outcome:
        return Outcome(job.state == "COMPLETED", parse_timestamp(job.status.termination_time))


def _executors(spec: Spec) -> tuple[int, int | None]:
    """How many executors the driver asks for at first and, if it scales, the fewest it keeps."""
    given, scaling = spec.executor.instances, spec.dynamic_allocation
    if not (scaling.enabled or spec.is_on(f"{_DYNAMIC}enabled")):
        return spec.number(given, "spark.executor.instances", default=1), None
    fewest = spec.number(scaling.min_executors, f"{_DYNAMIC}minExecutors")
    initial = spec.number(scaling.initial_executors, f"{_DYNAMIC}initialExecutors")
    return max(fewest, initial, spec.number(given, "spark.executor.instances")), fewest


def _never_overdue(role: Role) -> Role:
    """Executors that follow their own role are due only once they are all there."""
    if role.name != EXECUTOR or not role.late:
        return role
    return replace(role, late=replace(role.late, after=(EXECUTOR,)))
