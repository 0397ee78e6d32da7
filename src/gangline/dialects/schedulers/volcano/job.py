"""Volcano's Job, as a gang."""

from collections.abc import Iterator

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Metadata, parse_timestamp
from gangline.dialects.core.store import Store
from gangline.dialects.framework.hypernodes import in_network
from gangline.dialects.framework.job import JobDialect, Outcome, Outline, PodSet
from gangline.dialects.framework.notice import Notice, approximated
from gangline.dialects.framework.terms import unless_default
from gangline.dialects.framework.topology import for_roles
from gangline.dialects.schedulers.volcano.lifecycle import ENDED, ENDING
from gangline.dialects.schedulers.volcano.plugins import Plugins
from gangline.dialects.schedulers.volcano.pods import task_labels
from gangline.dialects.schedulers.volcano.queue import check_not_root
from gangline.dialects.schedulers.volcano.spec import (
    CONTROLLER,
    JOB,
    JobObject,
    Task,
    task_named_by,
    validate,
)
from gangline.model.facts import Bundle


class VolcanoJob(JobDialect[JobObject]):
    """Reads a Volcano Job as one gang, with a role for each task.

    No field suspends such a job, so our controller takes our `suspended` annotation for one.
    """

    name = "Job.batch.volcano.sh"
    kind = JOB
    can_be_queued = False

    def outline(self, job: JobObject, store: Store) -> Outline:
        validate(job)
        Plugins(job)
        spec = job.spec
        check_not_root(spec.queue, store)
        # Volcano ignores the tasks' minimums when the job's own is below their sum.
        counts_tasks = spec.min_available >= spec.task_minimums
        localities = list(in_network(spec.network_topology, store))
        for task in spec.tasks:
            if parts := task.partition_policy:
                each = in_network(parts.network_topology, store)
                localities += for_roles(each, (task.name,), parts.partition_size)
        deciding = tuple(task.name for task in spec.tasks if _completes_job(job, task))
        return Outline(
            tuple(_pod_set(job, task, task.minimum if counts_tasks else 0) for task in spec.tasks),
            spec.min_available,
            unless_default(spec.queue),
            spec.priority_class_name,
            deciding,
            localities=tuple(localities),
            bundles=tuple(
                Bundle(task.name, parts.partition_size, by_rank=True)
                for task in spec.tasks
                if (parts := task.partition_policy) and parts.partition_size > 1
            ),
            ends_with_any=bool(deciding),
            enough_successes=spec.min_success or 0,
        )

    def role(self, pod: Metadata) -> str:
        return task_named_by(pod)

    def is_suspended(self, job: JobObject) -> bool:
        return keys.SUSPENDED in job.metadata.annotations and job.phase not in ENDED

    def can_suspend(self, job: JobObject, store: Store) -> bool:
        return CONTROLLER not in store.other_schedulers

    def switched(self, job: JobObject, *, suspend: bool, pods: int = 0) -> Json:
        return {}

    def has_stopped(self, job: JobObject) -> bool:
        return not any(map(job.count, ("pending", "running", "terminating")))

    def is_over(self, job: JobObject) -> bool:
        return job.phase in ENDED or job.phase in ENDING

    def outcome(self, job: JobObject) -> Outcome:
        succeeded = job.phase.startswith("Complet")
        since = job.state.get("lastTransitionTime")
        cause = "" if succeeded else str(job.state.get("reason") or job.phase)
        return Outcome(succeeded, parse_timestamp(str(since)), cause)

    def trouble(self, job: JobObject) -> str:
        message = str(job.state.get("message") or "")
        if self.is_over(job):
            return f"It is {job.phase}: {message}." if message else f"It is {job.phase}."
        if not job.spec.replicas:
            return "Its tasks have no replicas."
        return f"Its status says: {message}." if message and job.phase == "Pending" else ""

    def notices(self, owner: JobObject) -> Iterator[Notice]:
        spec = owner.spec
        if spec.running_estimate:
            yield approximated("runningEstimate", f"only {keys.TIME_LIMIT} lets a job backfill")
        for task in spec.tasks:
            if task.topology_policy not in ("", "none"):
                yield approximated("topologyPolicy", "NUMA is left to the kubelet")
        validate(owner)  # Plugins take the tasks' templates to be sound.
        for plugin, flag in Plugins(owner).unread.items():
            message = f"gives its {plugin} plugin the unknown flag {flag[:64]!r}"
            yield Notice(f"{message}, so that and all later flags are ignored", flag)


def _pod_set(job: JobObject, task: Task, minimum: int) -> PodSet:
    template = task.pod().labelled(task_labels(job, task))
    has_own = "schedulerName" in task.template.get("spec", {})
    spec = replace(
        template.spec,
        scheduler_name=template.spec.scheduler_name if has_own else job.spec.scheduler_name,
        priority_class_name=template.spec.priority_class_name or job.spec.priority_class_name,
    )
    awaited = {each.name for each in job.spec.tasks if each.minimum}
    after = tuple(name for name in task.depends_on.name if name in awaited)
    return PodSet(task.name, replace(template, spec=spec), task.replicas, minimum, after)


def _completes_job(job: JobObject, task: Task) -> bool:
    policies = (*task.policies, *job.spec.policies)
    first = next((each for each in policies if "TaskCompleted" in each.triggers), None)
    return bool(first and first.action in ("CompleteJob", "TerminateJob", "AbortJob"))
