"""The fields of CronJob, JobFlow and JobTemplate, and the step that a controller takes for one."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import msgspec

from gangline.dialects.core.limits import Roles, check_depth
from gangline.dialects.core.objects import Fields, Json, Kind, Metadata, Object
from gangline.dialects.core.parsing import read_as
from gangline.dialects.schedulers.volcano.spec import JOB, JobObject, validate

FINISHED = ("Completed", "Failed", "Terminated")
"""The phases of a job that cannot run again, as an aborted one can."""

_Count = Annotated[int, msgspec.Meta(ge=0)]


class JobTemplate(Fields):
    """A CronJob's `spec.jobTemplate`."""

    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: Json = {}


class CronSpec(Fields):
    """A CronJob's `spec`, with the defaults of Volcano's CRD."""

    schedule: str = ""
    time_zone: str | None = None
    concurrency_policy: Literal["", "Allow", "Forbid", "Replace"] = "Allow"
    starting_deadline_seconds: _Count | None = None
    suspend: bool = False
    successful_jobs_history_limit: _Count = 3
    failed_jobs_history_limit: _Count = 1
    job_template: JobTemplate = msgspec.field(default_factory=JobTemplate)


class CronObject(Object):
    """A CronJob of batch.volcano.sh."""

    spec: CronSpec = msgspec.field(default_factory=CronSpec)
    status: Json = {}


class DependsOn(Fields):
    """The `dependsOn` of one of a JobFlow's `flows`."""

    targets: Roles[str] = ()


class Patch(Fields):
    """The `patch` of one of a JobFlow's `flows`."""

    job_spec: Json = {}


class Flow(Fields):
    """One of a JobFlow's `spec.flows`: one job, made from the JobTemplate of its name."""

    name: str
    depends_on: DependsOn = msgspec.field(default_factory=DependsOn)
    patch: Patch = msgspec.field(default_factory=Patch)


class FlowSpec(Fields):
    """A JobFlow's `spec`."""

    flows: Roles[Flow] = ()
    job_retain_policy: Literal["", "retain", "delete"] = "retain"


class FlowObject(Object):
    """A JobFlow."""

    spec: FlowSpec = msgspec.field(default_factory=FlowSpec)
    status: Json = {}


class TemplateObject(Object):
    """A JobTemplate, whose `spec` is a Job's."""

    spec: Json = {}
    status: Json = {}


_FLOWS = "flow.volcano.sh/v1alpha1"
CRON_JOB = Kind(JOB.api_version, "CronJob", "cronjobs", CronObject, optional=True, is_extra=True)
JOB_FLOW = Kind(_FLOWS, "JobFlow", "jobflows", FlowObject, optional=True, is_extra=True)
JOB_TEMPLATE = Kind(
    _FLOWS, "JobTemplate", "jobtemplates", TemplateObject, optional=True, is_extra=True
)
FLOW_KINDS = (CRON_JOB, JOB_FLOW, JOB_TEMPLATE)


class Remark(NamedTuple):
    """An event about a CronJob or a JobFlow."""

    reason: str
    message: str
    is_warning: bool = True


@dataclass(slots=True)
class Step:
    """What to do for one object, in the order of these fields."""

    replace: list[Object] = field(default_factory=list)
    """The jobs that must be deleted before any is created."""
    create: list[Json] = field(default_factory=list)
    tidy: list[Object] = field(default_factory=list)
    """The jobs to delete once the status is written, which is then their only record."""
    remarks: list[Remark] = field(default_factory=list)
    alarm: float = math.inf
    """When the next step is due, if nothing changes before."""
    has_failed: bool = False
    """Whether a write was refused, so that the step must be tried again."""

    def fail(self, reason: str, message: str) -> None:
        self.remarks.append(Remark(reason, message))
        self.has_failed = True


def owned_job(kind: Kind, owner: Object, name: str, marks: Metadata, spec: Json) -> Json:
    """A Job that the owner controls, with the labels and annotations of `marks`."""
    meta = owner.metadata
    reference = {"apiVersion": kind.api_version, "kind": kind.name, "name": meta.name}
    reference |= {"uid": meta.uid}
    return {
        "apiVersion": JOB.api_version,
        "kind": JOB.name,
        "metadata": {
            "name": name,
            "namespace": meta.namespace,
            "labels": marks.labels,
            "annotations": marks.annotations,
            "ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}],
        },
        "spec": spec,
    }


def check_job(job: Json) -> None:
    """Raises InputError if Volcano's webhook would refuse the job."""
    check_depth(job)
    validate(read_as(job, JobObject))


def phase_of(job: Object) -> str:
    """The job's phase, which is empty if the job is new or cannot be read."""
    return job.phase if isinstance(job, JobObject) else ""


def entries(value: object) -> list[Json]:
    """The objects in a list of a status, which a CRD with no schema lets be anything."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
