"""The kinds of object that say whose a job is, and on what terms it runs."""

from gangline.dialects.core.apps import APPS
from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.jobs.app_wrapper import AppWrapper
from gangline.dialects.jobs.jobset import TrainJob
from gangline.dialects.jobs.leader_worker_set import LeaderWorkerSet
from gangline.dialects.jobs.spark import SparkApplication
from gangline.dialects.registry import GROUPS, JOBS
from gangline.dialects.schedulers.kueue.workload import WORKLOAD
from gangline.dialects.schedulers.volcano.flows.objects import CRON_JOB, JOB_FLOW


def _kind(api_version: str, name: str) -> Kind:
    return Kind(api_version, name, f"{name.lower()}s", Object)


SERVICES = (*APPS, LeaderWorkerSet.kind)
CRON_JOBS = _kind("batch/v1", "CronJob"), CRON_JOB
UNWATCHED = (
    _kind("apps/v1", "ReplicaSet"),
    _kind("apps/v1", "DaemonSet"),
    _kind("v1", "ReplicationController"),
)
"""The owners that `serve` does not read, so that their pods must say whose they are."""

MAKERS = (
    *(each.kind for each in JOBS),
    *SERVICES,
    *CRON_JOBS,
    *UNWATCHED,
    JOB_FLOW,
    _kind("ray.io/v1", "RayService"),
)
"""The kinds from which a controller makes pods or jobs, for the person who made them."""

OPAQUE = TrainJob.kind, SparkApplication.kind, AppWrapper.kind
"""The jobs whose scheduler only their dialect can find."""

DECLARATIONS = (
    *(each.kind for each in GROUPS if each.kind and each.kind not in SERVICES),
    WORKLOAD,
)
"""The kinds that make no pods, and give terms to pods that others make."""

_BY_TYPE = {(each.group, each.name): each for each in (POD, *MAKERS, *DECLARATIONS)}


def kind_in(item: Json) -> Kind | None:
    """The object's kind, in whichever version it is written."""
    return _BY_TYPE.get((str(item.get("apiVersion")).rpartition("/")[0], str(item.get("kind"))))
