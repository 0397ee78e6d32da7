"""Every dialect there is."""

from typing import Any

from gangline.dialects.core.apps import APPS
from gangline.dialects.core.disruption_budget import BUDGET
from gangline.dialects.core.limit_range import LIMIT_RANGE
from gangline.dialects.core.objects import CLAIM, NAMESPACE, NODE, PRIORITY_CLASS, VOLUME, Kind
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.resource_quota import RESOURCE_QUOTA
from gangline.dialects.core.runtime_class import RUNTIME_CLASS
from gangline.dialects.dra.objects import DEVICE_CLASS, RESOURCE_CLAIM, SLICE, TEMPLATE
from gangline.dialects.framework.convention import Convention
from gangline.dialects.framework.group import Dialect
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.queue import QueueDialect
from gangline.dialects.gpus.runtime import CLUSTER_POLICY
from gangline.dialects.jobs.app_wrapper import AppWrapper
from gangline.dialects.jobs.job import BatchJob
from gangline.dialects.jobs.jobset import JobSet, TrainJob
from gangline.dialects.jobs.kubeflow import KUBEFLOW_JOBS
from gangline.dialects.jobs.leader_worker_set import LeaderWorkerSet
from gangline.dialects.jobs.ray import RayCluster, RayJob
from gangline.dialects.jobs.spark import SparkApplication
from gangline.dialects.native.annotations import OneModel, TopologyKeys
from gangline.dialects.native.pods import Labelled, Lone
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.schedulers.coscheduling import Coscheduling
from gangline.dialects.schedulers.kai.group import KaiGroup
from gangline.dialects.schedulers.kai.labels import KaiLabels
from gangline.dialects.schedulers.kai.queue import KaiQueue
from gangline.dialects.schedulers.kueue.admission import LoneWorkloads
from gangline.dialects.schedulers.kueue.labels import KueueGroup, KueueLabels
from gangline.dialects.schedulers.kueue.objects import CHECK, FLAVOR
from gangline.dialects.schedulers.kueue.queues import ClusterQueues, Cohorts, LocalQueues
from gangline.dialects.schedulers.kueue.workload import WORKLOAD
from gangline.dialects.schedulers.volcano.group import Volcano, VolcanoLabels
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.dialects.schedulers.volcano.queue import VolcanoQueue
from gangline.dialects.schedulers.workload_api import PodGroupApi, WorkloadApi
from gangline.dialects.schedulers.yunikorn.placement import YuniKornAccess, YuniKornLabels
from gangline.dialects.schedulers.yunikorn.queues import YuniKornQueues
from gangline.dialects.schedulers.yunikorn.task_groups import TaskGroups
from gangline.dialects.storage.volumes import CSI_NODE, STORAGE_CLASS

# A pod joins the first of these dialects that it uses, unless its job outranks that group.
GROUPS: tuple[Dialect[Any], ...] = (
    LeaderWorkerSet(),
    Volcano(),
    Coscheduling(),
    KaiGroup(),
    PodGroupApi(),
    WorkloadApi(),
    TaskGroups(),
    KueueGroup(),
    Labelled(),
)
_WRAPPABLE: tuple[JobDialect[Any], ...] = (
    BatchJob(),
    VolcanoJob(),
    *KUBEFLOW_JOBS,
    JobSet(),
    TrainJob(),
    RayCluster(),
    RayJob(),
    SparkApplication(),
)
JOBS: tuple[JobDialect[Any], ...] = (*_WRAPPABLE, AppWrapper(_WRAPPABLE))
# The first convention to name a job's queue wins, except that a Kueue LocalQueue overrides all.
CONVENTIONS: tuple[Convention, ...] = (
    TopologyKeys(),
    OneModel(),
    VolcanoLabels(),
    KaiLabels(),
    YuniKornLabels(),
    KueueLabels(),
    YuniKornAccess(),
)
QUEUES: tuple[QueueDialect[Any], ...] = (
    NativeQueue(),
    VolcanoQueue(),
    ClusterQueues(),
    Cohorts(),
    LocalQueues(),
    KaiQueue(),
    YuniKornQueues(),
)

DIALECTS: dict[str, Dialect[Any]] = {each.name: each for each in (*GROUPS, *JOBS, Lone())}
OWNER_KINDS = {dialect.kind: dialect for dialect in DIALECTS.values() if dialect.kind}
JOB_KINDS = {(dialect.kind.group, dialect.kind.name): dialect for dialect in JOBS}
JOB_LABELS = {dialect.name_label: dialect for dialect in JOBS if dialect.name_label}

# A Workload declares a gang only if it has no job, so nothing is to look for jobs among Workloads.
DIALECTS[LoneWorkloads.name] = LoneWorkloads()

SETTING_KINDS = frozenset(
    [
        PRIORITY_CLASS,
        RUNTIME_CLASS,
        LIMIT_RANGE,
        CLUSTER_POLICY,
        TEMPLATE,
        DEVICE_CLASS,
        *TrainJob.runtimes,
        *(kind for each in CONVENTIONS for kind in each.kinds),
    ]
)
"""The kinds of object whose change may change any gang."""
QUEUE_KINDS = frozenset([FLAVOR, CHECK, *(each.kind for each in QUEUES)]) | SETTING_KINDS

KINDS: tuple[Kind, ...] = (
    NODE,
    POD,
    NAMESPACE,
    CLAIM,
    VOLUME,
    STORAGE_CLASS,
    CSI_NODE,
    BUDGET,
    RESOURCE_QUOTA,
    RESOURCE_CLAIM,
    SLICE,
    *APPS,
    WORKLOAD,
    *OWNER_KINDS,
    *sorted(QUEUE_KINDS, key=lambda kind: (kind.api_version, kind.name, kind.only)),
)
_BY_NAME = {(version, kind.name, kind.only): kind for kind in KINDS for version in kind.versions}


def kind_of(api_version: str, kind: str, name: str = "") -> Kind | None:
    found = _BY_NAME.get((api_version, kind, "")) or _BY_NAME.get((api_version, kind, name))
    searched = (k for k in KINDS if k.within and (k.api_version, k.name) == (api_version, kind))
    return found or next((each for each in searched if each.takes(name)), None)
