"""What Volcano's own webhooks would do: fill in defaults, and refuse what is invalid.

All of this fails open. An object that gets past it is read with the same defaults, and an invalid
one says in its status what is wrong.
"""

import json
import re
from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from typing import Any

from gangline.dialects.core.objects import NAMESPACE, Json, Kind, Metadata, Object
from gangline.dialects.core.parsing import read_as
from gangline.dialects.core.patterns import is_found
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.requests import read_floor
from gangline.dialects.core.store import Store
from gangline.dialects.framework.hypernodes import HYPER_NODE, HyperObject
from gangline.dialects.framework.terms import queue_of
from gangline.dialects.schedulers.volcano import stored
from gangline.dialects.schedulers.volcano.flows.admission import CHECKED_KINDS, refusal
from gangline.dialects.schedulers.volcano.group import FOR_PLAIN_PODS, GroupObject, Volcano
from gangline.dialects.schedulers.volcano.queue import QueueObject, VolcanoQueue, check_not_root
from gangline.dialects.schedulers.volcano.queue_tree import QueueTree
from gangline.dialects.schedulers.volcano.spec import CONTROLLER, JOB, JobObject
from gangline.dialects.webhook.configuration import confined, webhook
from gangline.errors import InputError
from gangline.model.policy import DEFAULT_QUEUE

VALIDATING = Kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    Object,
    namespaced=False,
)

_GROUP, _QUEUE = Volcano.kind, VolcanoQueue.kind
_BUDGETS = ("volcano.sh/jdb-min-available", "volcano.sh/jdb-max-unavailable")

# The scheduler's own writes, of annotations and of the groups that it makes, need no review.
_SPEC_CHANGES = "object == null || oldObject == null || object.?spec != oldObject.?spec"
_NOTES_CHANGE = "object.metadata.?annotations != oldObject.metadata.?annotations"
_IS_A_USERS_GROUP = (
    f"!('{FOR_PLAIN_PODS}' in object.metadata.?labels.orValue({{}})) && "
    f"!object.metadata.?ownerReferences.orValue([]).exists(o, o.apiVersion == '{JOB.api_version}')"
)
_HAS_BUDGET = (
    f"object.spec.schedulerName == '{Volcano.scheduler_name}' && "
    f"{json.dumps(_BUDGETS)}.exists(key, key in object.metadata.?annotations.orValue({{}}))"
)


def is_ours(store: Store, names: Container[str]) -> bool:
    """Whether Gangline stands in for Volcano, given the scheduler names that it serves."""
    return Volcano.scheduler_name in names and CONTROLLER not in store.other_schedulers


def defaulting(namespaces: Collection[str]) -> Iterator[Json]:
    """The mutating webhooks, without their clientConfig. `namespaces` are those of a trial."""
    yield from _webhook(JOB, ["CREATE"], namespaces)
    yield from _webhook(_QUEUE, ["CREATE"], namespaces)
    yield from _webhook(_GROUP, ["CREATE"], namespaces, _IS_A_USERS_GROUP)


def validating(namespaces: Collection[str]) -> Iterator[Json]:
    writes = ["CREATE", "UPDATE"]
    yield from _webhook(JOB, writes, namespaces, _SPEC_CHANGES)
    yield from _webhook(
        _QUEUE, [*writes, "DELETE"], namespaces, f"{_SPEC_CHANGES} || {_NOTES_CHANGE}"
    )
    yield from _webhook(_GROUP, ["CREATE"], namespaces, _IS_A_USERS_GROUP)
    yield from _webhook(HYPER_NODE, writes, namespaces, _SPEC_CHANGES)
    yield from _webhook(POD, ["CREATE"], namespaces, _HAS_BUDGET)
    for kind in CHECKED_KINDS:
        yield from _webhook(kind, writes, namespaces, _SPEC_CHANGES)


def takes_defaults(item: Json) -> bool:
    return any(is_a(kind, item) for kind in (JOB, _QUEUE, _GROUP))


def is_a(kind: Kind, item: Json) -> bool:
    return (item.get("apiVersion"), item.get("kind")) == (kind.api_version, kind.name)


def defaulted(item: Json, store: Store, names: Container[str]) -> Json:
    """A new Job, Queue or PodGroup with its defaults. An invalid Job is left to be refused."""
    if is_a(_QUEUE, item):
        return stored.queue_with_defaults(item)
    if is_a(_GROUP, item):
        home = store.get(NAMESPACE, ("", item["metadata"]["namespace"]), Object)
        return stored.group_with_defaults(item, home.metadata if home else Metadata())
    with suppress(InputError):
        if scheduler_of(item) in names:
            return stored.job_with_defaults(item)
    return item


def scheduler_of(job: Json) -> str:
    spec = job.get("spec")
    return str((isinstance(spec, dict) and spec.get("schedulerName")) or Volcano.scheduler_name)


def check_alone(new: Json, old: Json | None, store: Store) -> None:
    """Refuse, with InputError, a new or edited object that is invalid whatever else exists."""
    if is_a(JOB, new):
        job = stored.valid_job(new)
        if old:
            stored.check_edit(old, new)
        else:
            _check_new_job(job)
            _check_tiers(new["spec"])
    elif is_a(_QUEUE, new):
        list(VolcanoQueue().read(read_as(new, QueueObject), store))
    elif is_a(_GROUP, new):
        read_floor(read_as(new, GroupObject).spec.min_resources)
        _check_tiers(new.get("spec"))
    elif is_a(HYPER_NODE, new):
        _check_members(read_as(new, HyperObject))
    elif is_a(POD, new):
        _check_budget(read_as(new, Object).metadata)
    elif problem := refusal(new):
        raise InputError(problem)


def check_in_tree(new: Json | None, old: Json | None, tree: QueueTree, store: Store) -> None:
    """Refuse, with InputError, what the queues do not allow. A deletion has no `new`."""
    item = new or old or {}
    if is_a(_QUEUE, item) and not new:
        tree.check_deletion(item["metadata"]["name"])
    elif is_a(_QUEUE, item):
        before = None
        with suppress(InputError):
            before = read_as(old, QueueObject) if old else None
        tree.check(read_as(item, QueueObject), before)
    elif not old and (is_a(JOB, item) or is_a(_GROUP, item)):
        meta = read_as(item, Object).metadata
        home = store.get(NAMESPACE, ("", meta.namespace), Object)
        queue = queue_of(meta) or (item.get("spec") or {}).get("queue") or DEFAULT_QUEUE
        if queue == DEFAULT_QUEUE and home:
            queue = queue_of(home.metadata) or queue
        check_not_root(queue, store)
        tree.check_open(queue)
        if is_a(JOB, item):
            tree.check_leaf(queue)


def _check_new_job(job: JobObject) -> None:
    """Refuse what a job may come to by a resize or under Volcano, but may not begin with."""
    if any(each.volume_claim and each.volume_claim_name for each in job.spec.volumes):
        raise InputError("a volume has both a volumeClaim and a volumeClaimName; keep one")
    for task in job.spec.tasks:
        parts = task.partition_policy
        if parts and parts.min_partitions * parts.partition_size not in (0, task.minimum):
            raise InputError(f"the minPartitions of task {task.name} do not add up to its minimum")


def _check_tiers(data: Any) -> None:
    """Look at each `networkTopology`: a spec's own, its tasks' partitions' and its subgroups'."""
    if isinstance(data, dict):
        if data.get("highestTierName") and data.get("highestTierAllowed") is not None:
            raise InputError("a networkTopology has highestTierAllowed and its name; keep one")
        data = [*map(data.get, ("networkTopology", "tasks", "partitionPolicy", "subGroupPolicy"))]
    for each in data if isinstance(data, list) else ():
        _check_tiers(each)


def _check_members(item: HyperObject) -> None:
    if not item.spec.members:
        raise InputError("it has no members")
    for member in item.spec.members:
        if (regex := member.selector.regex_match) and is_found(regex.pattern, "") is None:
            raise InputError(f"the regexMatch.pattern {regex.pattern!r} is no regular expression")


def _check_budget(pod: Metadata) -> None:
    given = {key: pod.annotations[key] for key in _BUDGETS if key in pod.annotations}
    for key, text in given.items():
        if not re.fullmatch(r"0*([1-9][0-9]*|[1-9][0-9]?%)", text):
            raise InputError(f"{key} is {text!r}, but must be a positive integer or 1% to 99%")
    if len(given) > 1:
        raise InputError(f"it has both {' and '.join(given)}; keep one")


def _webhook(
    kind: Kind, operations: list[str], namespaces: Collection[str], *conditions: str
) -> Iterator[Json]:
    if namespaces and not kind.namespaced:
        return  # A trial has no say over what all namespaces share.
    version = kind.api_version.rpartition("/")[2]
    rule = {"apiGroups": [kind.group], "apiVersions": [version], "resources": [kind.plural]}
    entry = confined(webhook(f"volcano-{kind.plural}", [], *conditions), namespaces)
    yield entry | {"rules": [rule | {"operations": operations}], "failurePolicy": "Ignore"}
