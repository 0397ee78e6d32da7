"""The MutatingWebhookConfiguration: which objects the API server shows us as they are created."""

import json
from collections.abc import Collection, Iterable, Iterator

import msgspec

from gangline.data import without_nulls
from gangline.dialects.core import keys
from gangline.dialects.core.objects import DEFAULT_SCHEDULER, Json, Kind, Object
from gangline.dialects.core.store import Store
from gangline.dialects.gpus import fractions
from gangline.dialects.reader import replicas
from gangline.dialects.registry import JOB_LABELS, JOBS
from gangline.dialects.schedulers.kai.queue import SCHEDULER as KAI
from gangline.dialects.schedulers.kueue.configuration import Configuration, configuration
from gangline.dialects.schedulers.kueue.labels import (
    DEFAULT_LOCAL_QUEUE,
    PRIORITY_CLASS,
    QUEUE_NAME,
)
from gangline.dialects.schedulers.kueue.objects import CONTROLLER, LOCAL_QUEUE
from gangline.dialects.schedulers.kueue.pods import GATE
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.yunikorn import placement
from gangline.dialects.schedulers.yunikorn.config import SCHEDULER as YUNIKORN
from gangline.dialects.webhook import replicated
from gangline.dialects.webhook.mutation import HAMI, SPEAK_FOR_THEIR_OWN

CONFIGURATION, POLICY, POLICY_BINDING = (
    Kind("admissionregistration.k8s.io/v1", name, plural, Object, namespaced=False)
    for name, plural in (
        ("MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
        ("ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
        ("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    )
)

_PODS = [("", "pods")]
_QUEUED = [(each.kind.group, each.kind.plural) for each in JOBS if each.can_be_queued]
_REPLICATED = [(group, plural) for (group, _), plural in replicated.REPLICATED.items()]
_WRAPPERS = [("ray.io", "rayservices"), *_REPLICATED]
_NAMES_NO_SCHEDULER = f"object.spec.schedulerName == '{DEFAULT_SCHEDULER}'"
_IS_ON_ITS_OWN = (
    "!has(object.spec.nodeName) && !object.metadata.?ownerReferences.orValue([]).exists("
    f"o, o.kind in {json.dumps(sorted({*SPEAK_FOR_THEIR_OWN, *(j.kind.name for j in JOBS)}))})"
)
_HAS_GATE = f"object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{GATE}')"
_IS_MOVED_UNREADY = (
    f"object.metadata.?labels[?'{QUEUE_NAME}'] != oldObject.metadata.?labels[?'{QUEUE_NAME}']"
    " && oldObject.?status.?readyReplicas.orValue(0) == 0"
)
_FIXED = (keys.CHARGED_TO, keys.STARTED, keys.FLAVORS, *fractions.ANNOTATIONS, *fractions.COUNTS)
_NAMESPACE = "kubernetes.io/metadata.name"
_HAS_RESOURCES = (
    "(object.spec.containers + object.spec.?initContainers.orValue([])).exists("
    "c, c.?resources.?limits.orValue({}).exists("
    f"name, name in {json.dumps(fractions.RESOURCES)}))"
)


def webhooks(
    store: Store, names: Collection[str], namespaces: Collection[str] = (), home: str = ""
) -> Iterator[Json]:
    """The webhooks for the scheduler `names` that are ours alone, without their clientConfig.

    `home` is the namespace of our own pods, which must never need us in order to start.
    """
    return (confined(each, namespaces) for each in _webhooks(store, names, home))


def confined(entry: Json, namespaces: Collection[str], spared: str = "") -> Json:
    """The webhook for a trial's `namespaces` alone, if there are any, and not for `spared`."""
    terms = [*entry["namespaceSelector"]["matchExpressions"]]
    if namespaces:
        terms += _in(namespaces)["namespaceSelector"]["matchExpressions"]
    if spared:
        terms.append({"key": _NAMESPACE, "operator": "NotIn", "values": [spared]})
    return entry | {"namespaceSelector": entry["namespaceSelector"] | {"matchExpressions": terms}}


def _webhooks(store: Store, names: Collection[str], home: str) -> Iterator[Json]:
    if ours := sorted({Volcano.scheduler_name, KAI}.intersection(names)):
        is_ours = f"object.spec.template.spec.schedulerName in {json.dumps(ours)}"
        apps = [each for each in _REPLICATED if each[0] == "apps"]
        yield webhook("owners", apps, is_ours, _says(replicas.LABELS, replicas.ANNOTATIONS))
    shares = f"{_has_any('annotations', fractions.ANNOTATIONS)} || {_HAS_RESOURCES}"
    yield webhook("sharing", _PODS, _names_one_of(names), shares)
    if YUNIKORN in names:
        marked = _says(placement.LABELS, placement.ANNOTATIONS)
        yield webhook("yunikorn", _PODS, _NAMES_NO_SCHEDULER, marked)
    if CONTROLLER in store.other_schedulers:
        return
    yield webhook("kueue", _PODS + _QUEUED + _WRAPPERS) | _where(
        "objectSelector", QUEUE_NAME, "Exists"
    )
    yield webhook("kueue-gate", _PODS, _HAS_GATE)
    # New pods must be made for the new queue. The edit is no less valid if we are away.
    moved = webhook("kueue-moved", [("apps", "deployments")], _IS_MOVED_UNREADY, operation="UPDATE")
    yield moved | {"failurePolicy": "Ignore"}
    yield from _for_unlabelled(configuration(store), home)
    queues = [each.metadata for each in store.all(LOCAL_QUEUE)]
    if homes := {meta.namespace for meta in queues if meta.name == DEFAULT_LOCAL_QUEUE}:
        yield webhook("default-queue", _QUEUED) | _in(homes)
    if homes := homes - {home}:
        yield webhook("default-queue-pods", _PODS, _IS_ON_ITS_OWN) | _in(homes)
        yield webhook("default-queue-owners", _WRAPPERS) | _in(homes)
    if queues:
        # Operators make some pods from no template of the job's. Nothing on such a pod says that
        # it is queued, so this webhook must fail open.
        kinds = json.dumps(sorted({each.kind.name for each in JOBS}))
        owners = "object.metadata.ownerReferences"
        is_child = f"has({owners}) && {owners}.exists(o, o.kind in {kinds})"
        is_child += f" || {_has_any('labels', tuple(JOB_LABELS))}"
        children = webhook("children", _PODS, _NAMES_NO_SCHEDULER, is_child)
        yield children | _in({meta.namespace for meta in queues}) | {"failurePolicy": "Ignore"}


def _for_unlabelled(settings: Configuration, home: str) -> Iterator[Json]:
    """The webhooks that Kueue's `manageJobsWithoutQueueName` needs."""
    kinds = {(j.kind.group, j.kind.name): j.kind.plural for j in JOBS if j.can_be_queued}
    plurals = (kinds | replicated.REPLICATED).items()
    owners = [(kind[0], plural) for kind, plural in plurals if settings.queues_unlabelled(*kind)]
    pods = _PODS if settings.queues_unlabelled("", "Pod") else []
    for name, resources, *conditions in (("owners", owners), ("pods", pods, _IS_ON_ITS_OWN)):
        if resources:
            selector = without_nulls(msgspec.to_builtins(settings.managed_namespaces))
            spared = {
                "key": _NAMESPACE,
                "operator": "NotIn",
                "values": ["kube-system", home or "kube-system"],
            }
            selector["matchExpressions"] = [*selector.get("matchExpressions", ()), spared]
            yield webhook(f"unlabelled-{name}", resources, *conditions) | {
                "namespaceSelector": selector
            }


def policy(namespaces: Collection[str]) -> Iterator[tuple[Kind, Json]]:
    """The admission policy, and its binding, that keep users from naming cards or editing terms.

    The scheduler's own annotations get past it, because a pod's Binding is another resource.
    """

    def value(item: str, key: str) -> str:
        return f"{item}.?metadata.?annotations[?'{key}'].orValue('')"

    same = (
        f"{value('object', key)} == (oldObject == null ? '' : {value('oldObject', key)})"
        for key in (keys.DEVICES, keys.SLOTS)
    )
    message = f"only the scheduler may write {keys.DEVICES} and {keys.SLOTS}"
    kept = " && ".join(f"{value('object', key)} == {value('oldObject', key)}" for key in _FIXED)
    may_bind = (
        "authorizer.group('').resource('pods').subresource('binding').check('create').allowed()"
    )
    is_unbound = "oldObject == null || !has(oldObject.spec.nodeName)"
    fixed = {
        "expression": f"{is_unbound} || ({kept}) || {may_bind}",
        "message": "what a bound pod is charged for, to whom and since when cannot be changed",
    }
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    rule["operations"] = ["CREATE", "UPDATE"]
    jobs = [each | {"operations": ["UPDATE"]} for each in webhook("", _QUEUED)["rules"]]
    yield (
        POLICY,
        {
            "matchConstraints": {
                "resourceRules": [rule, *jobs],
                **(_in(namespaces) if namespaces else {}),
            },
            "validations": [
                {"expression": " && ".join(same), "message": message},
                fixed,
                _keeps_priority_class(),
            ],
        },
    )
    yield POLICY_BINDING, {"policyName": keys.SCHEDULER_NAME, "validationActions": ["Deny"]}


def _keeps_priority_class() -> Json:
    """As under Kueue, a queued job may change its priority class, and may not drop it."""

    def has(item: str, key: str) -> str:
        return f"{item}.metadata.?labels[?'{key}'].orValue('') != ''"

    had = (
        f"oldObject != null && {has('oldObject', QUEUE_NAME)} && {has('oldObject', PRIORITY_CLASS)}"
    )
    is_kept = has("object", PRIORITY_CLASS)
    return {
        "expression": f"request.resource.resource == 'pods' || !({had}) || {is_kept}",
        "message": f"a queued job's label {PRIORITY_CLASS} may be changed, but not removed",
        "reason": "Forbidden",
    }


def _names_one_of(names: Collection[str]) -> str:
    """CEL for whether a pod is for one of these schedulers. HAMi's users name no scheduler."""
    ours = f"object.spec.schedulerName in {json.dumps(sorted(names))}"
    return f"{ours} || ({_NAMES_NO_SCHEDULER} && {_HAS_RESOURCES})" if HAMI in names else ours


def webhook(
    name: str, resources: list[tuple[str, str]], *conditions: str, operation: str = "CREATE"
) -> Json:
    rules = [
        {
            "operations": [operation],
            "apiGroups": [group],
            "apiVersions": ["*"],
            "resources": [plural],
        }
        for group, plural in resources
    ]
    return {
        "name": f"{name}.gangline.dev",
        "rules": rules,
        "matchConditions": [{"name": f"c{i}", "expression": c} for i, c in enumerate(conditions)],
        **_where("namespaceSelector", _NAMESPACE, "NotIn", ["kube-system"]),
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 5,
    }


def _says(labels: tuple[str, ...], annotations: tuple[str, ...]) -> str:
    """CEL for whether an object has any of these labels or annotations."""
    return f"{_has_any('labels', labels)} || {_has_any('annotations', annotations)}"


def _has_any(part: str, keys: tuple[str, ...]) -> str:
    field = f"object.metadata.{part}"
    return f"has({field}) && {json.dumps(keys)}.exists(key, key in {field})"


def _in(namespaces: Iterable[str]) -> Json:
    return _where("namespaceSelector", _NAMESPACE, "In", sorted(namespaces))


def _where(selector: str, key: str, operator: str, values: list[str] | None = None) -> Json:
    return {selector: {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}}
