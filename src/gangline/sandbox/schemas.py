"""The defaults and plain limits of Volcano's and Kueue's kinds. Any other field is let through."""

from gangline.dialects.core.objects import Json


def _fields(**properties: Json) -> Json:
    return OPEN | {"properties": properties}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _whole(minimum: int, **rules: int) -> Json:
    return {"type": "integer", "minimum": minimum, **rules}


def _text(default: str) -> Json:
    return {"type": "string", "default": default}


def _choice(default: str, *others: str) -> Json:
    return _text(default) | {"enum": [default, *others]}


def _one_of(*choices: str) -> Json:
    return {"type": "string", "enum": list(choices)}


def _switch(default: bool) -> Json:
    return {"type": "boolean", "default": default}


def _always(schema: Json) -> Json:
    """The schema of an object that is there even if left out, so that its own defaults apply."""
    return schema | {"default": {}}


OPEN: Json = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}

_WORD = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL: Json = {"type": "string", "maxLength": 63, "pattern": f"^{_WORD}$"}
_NAME: Json = {"type": "string", "maxLength": 253, "pattern": rf"^{_WORD}(\.{_WORD})*$"}
_QUEUE = _NAME | {"default": "default"}
_VOLUME = _fields(mountPath={"type": "string", "minLength": 1, "pattern": "^[^:]+$"})
_EVENT = _one_of(
    *("*", "PodPending", "PodRunning", "PodFailed", "PodEvicted", "Unknown", "TaskCompleted"),
    *("OutOfSync", "CommandIssued", "JobUpdated", "TaskFailed"),
)
_POLICIES = _list(_fields(event=_EVENT, events=_list(_EVENT)))
_NETWORK = _fields(mode=_choice("hard", "soft"), highestTierAllowed=_whole(0))
_TASK = _fields(
    name=_LABEL,
    replicas=_whole(0),
    minAvailable=_whole(0),
    maxRetry=_whole(0),
    policies=_POLICIES,
    topologyPolicy=_one_of("none", "best-effort", "restricted", "single-numa-node"),
    partitionPolicy=_fields(
        totalPartitions=_whole(1),
        partitionSize=_whole(1),
        minPartitions=_whole(0, default=0),
        networkTopology=_NETWORK,
    ),
)
_JOB = _fields(
    queue=_QUEUE,
    maxRetry=_whole(0, default=3),
    minAvailable=_whole(0),
    minSuccess=_whole(1),
    ttlSecondsAfterFinished=_whole(0),
    networkTopology=_NETWORK,
    policies=_POLICIES,
    priorityClassName=_NAME,
    volumes=_list(_VOLUME | {"required": ["mountPath"]}),
    tasks=_list(_TASK) | {"minItems": 1},
)
_STOP_POLICY = _choice("None", "Hold", "HoldAndDrain")
_FAIR_SHARING = _fields(weight={"x-kubernetes-int-or-string": True, "default": 1})

_SPECS = {
    "jobs.batch.volcano.sh": _JOB,
    "jobtemplates.flow.volcano.sh": _JOB,
    "jobflows.flow.volcano.sh": _fields(jobRetainPolicy=_one_of("retain", "delete")),
    "cronjobs.batch.volcano.sh": _fields(
        concurrencyPolicy=_choice("Allow", "Forbid", "Replace"),
        suspend=_switch(False),
        startingDeadlineSeconds=_whole(0),
        successfulJobsHistoryLimit=_whole(0, default=3),
        failedJobsHistoryLimit=_whole(0, default=1),
        jobTemplate=_fields(spec=_JOB),
    ),
    "podgroups.scheduling.volcano.sh": _fields(
        queue=_QUEUE,
        minMember=_whole(0),
        networkTopology=_NETWORK,
        subGroupPolicy=_list(
            _fields(
                subGroupSize=_whole(1, default=1),
                minSubGroups=_whole(0, default=0),
                networkTopology=_NETWORK,
            )
        ),
    ),
    "queues.scheduling.volcano.sh": _fields(
        parent=_NAME,
        weight=_whole(1, maximum=65535, default=1),
        priority=_whole(0),
        dequeueStrategy=_choice("traverse", "fifo"),
    ),
    "clusterqueues.kueue.x-k8s.io": _fields(
        stopPolicy=_STOP_POLICY,
        queueingStrategy=_choice("BestEffortFIFO", "StrictFIFO"),
        fairSharing=_FAIR_SHARING,
        flavorFungibility=_always(
            _fields(whenCanBorrow=_text("MayStopSearch"), whenCanPreempt=_text("TryNextFlavor"))
        ),
        preemption=_always(
            _fields(
                reclaimWithinCohort=_choice("Never", "LowerPriority", "Any"),
                withinClusterQueue=_choice("Never", "LowerPriority", "LowerOrNewerEqualPriority"),
                borrowWithinCohort=_always(_fields(policy=_choice("Never", "LowerPriority"))),
            )
        ),
    ),
    "localqueues.kueue.x-k8s.io": _fields(stopPolicy=_STOP_POLICY, fairSharing=_FAIR_SHARING),
    "cohorts.kueue.x-k8s.io": _fields(fairSharing=_FAIR_SHARING),
    "workloads.kueue.x-k8s.io": _fields(
        active=_switch(True),
        maximumExecutionTimeSeconds=_whole(1),
        podSets=_list(_fields(name=_text("main"), count=_whole(0, default=1), minCount=_whole(1))),
    ),
    "provisioningrequestconfigs.kueue.x-k8s.io": _fields(
        retryStrategy=_always(
            _fields(
                backoffLimitCount=_whole(0, default=3),
                backoffBaseSeconds=_whole(0, default=60),
                backoffMaxSeconds=_whole(0, default=1800),
            )
        )
    ),
}


def schema_of(resource: str) -> Json:
    return _fields(spec=_SPECS[resource]) if resource in _SPECS else OPEN
