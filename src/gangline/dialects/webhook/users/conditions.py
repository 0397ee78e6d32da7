"""The CEL by which the API server tells which requests are for the webhooks that know users."""

from collections.abc import Collection, Iterable
from json import dumps
from typing import NamedTuple

from gangline.dialects.core import keys
from gangline.dialects.core.objects import DEFAULT_SCHEDULER
from gangline.dialects.gpus import fractions
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.yunikorn import placement
from gangline.dialects.schedulers.yunikorn.config import SCHEDULER as YUNIKORN
from gangline.dialects.webhook.mutation import HAMI
from gangline.dialects.webhook.users.asking import SERVICE_ACCOUNT
from gangline.dialects.webhook.users.kinds import MAKERS
from gangline.dialects.webhook.users.writing import SCHEDULING_KEY
from gangline.model.queue_rules import GROUP

_SENDER = "request.userInfo.username"
_OWNERS = "object.metadata.?ownerReferences.orValue([])"

# Where each kind has its templates, below its spec. `[]` is a list, and `{}` a map.
_RAY = "headGroupSpec.template", "workerGroupSpecs[]template"
_TEMPLATES = (
    *("template", "jobTemplate", "jobTemplate.spec.template"),
    *("tasks[]template", "replicatedJobs[]template.spec.template"),
    *(f"leaderWorkerTemplate.{role}Template" for role in ("leader", "worker")),
    *(f"{k}ReplicaSpecs{{}}template" for k in ("mpi", "pytorch", "tf", "xgb", "paddle", "jax")),
    *(f"{at}{path}" for at in ("", "rayClusterSpec.", "rayClusterConfig.") for path in _RAY),
)

HAS_CONTROLLER = f"{_OWNERS}.exists(o, o.?controller.orValue(false))"
IS_MADE_BY_POD = f"{_OWNERS}.exists(o, o.kind == 'Pod')"
IS_KUBERNETES = (
    f"({_SENDER} in ['system:kube-controller-manager', 'system:kube-scheduler']"
    f" || {_SENDER}.startsWith('system:node:')"
    f" || {_SENDER}.startsWith('{SERVICE_ACCOUNT}kube-system:'))"
)
IS_OUTSIDE_ACCOUNT = (
    f"({_SENDER}.startsWith('{SERVICE_ACCOUNT}')"
    f" && !{_SENDER}.startsWith('{SERVICE_ACCOUNT}' + request.namespace + ':'))"
)


class Claim(NamedTuple):
    """What makes a workload ours."""

    names: Collection[str]
    """The scheduler names that only we answer to."""
    has_kueues_jobs: bool

    def on(self, item: str, *, is_pod: bool) -> str:
        """Whether `item`, which is `object` or `oldObject`, is plainly ours."""
        parts = [f"[dyn({item})]", *(() if is_pod else (_listed(item, p) for p in _TEMPLATES))]
        found = f"({' + '.join(parts)}).exists(t, {' || '.join(self._signs())})"
        if Volcano.scheduler_name in self.names and not is_pod:
            unnamed = f"!{item}.?spec.?schedulerName.hasValue()"
            found += f" || request.resource.group.endsWith('.volcano.sh') && {unnamed}"
        return f"({found})"

    def _signs(self) -> Iterable[str]:
        scheduler = f"t.?spec.?schedulerName.orValue('{DEFAULT_SCHEDULER}')"
        yield f"{scheduler} in {dumps(sorted(self.names))}"
        yield _has_any([keys.USER, keys.QUEUE, *[QUEUE_NAME] * self.has_kueues_jobs])
        is_unnamed = f"{scheduler} == '{DEFAULT_SCHEDULER}'"
        if YUNIKORN in self.names:
            yield f"{is_unnamed} && {_has_any({*placement.LABELS, *placement.ANNOTATIONS})}"
        if HAMI in self.names:
            yield (
                f"{is_unnamed} && t.?spec.?containers.orValue([]).exists(c, "
                f"{dumps(fractions.RESOURCES)}.exists(r, c.?resources.?limits[?r].hasValue()))"
            )


def _listed(item: str, path: str) -> str:
    """The list of the templates at this path. One that is not there is empty."""

    def below(start: str, fields: str) -> str:
        return start + "".join(f".?{name}" for name in fields.split("."))

    outer, brackets, inner = path.partition("[]" if "[]" in path else "{}")
    whole = below(f"{item}.?spec", outer)
    if not brackets:
        return f"[dyn({whole}.orValue({{}}))]"
    entry = "e" if brackets == "[]" else f"{whole}.value()[e]"
    return f"{whole}.orValue({brackets}).map(e, dyn({below(entry, inner)}.orValue({{}})))"


def _has_any(wanted: Iterable[str]) -> str:
    found = (f"t.?metadata.?{part}[?k].hasValue()" for part in ("labels", "annotations"))
    return f"{dumps(sorted(wanted))}.exists(k, {' || '.join(found)})"


def user_on(item: str) -> str:
    """The user that the object's own metadata names, as an optional."""
    return (
        f"{item}.metadata.?labels[?'{keys.USER}'].or({item}.metadata.?annotations[?'{keys.USER}'])"
    )


def may_be_senders() -> str:
    """Whether a new object names no user, or names its sender and lacks the groups."""
    has_groups = f"object.metadata.?annotations[?'{keys.GROUPS}'].hasValue()"
    user = user_on("object")
    return f"(!{user}.hasValue() || {user}.value() == {_SENDER} && !{has_groups})"


def is_among(entries: Collection[str]) -> str:
    """Whether the sender is one of these users, or in one of these groups."""
    users = sorted(each for each in entries if not each.startswith(GROUP))
    groups = sorted(each.removeprefix(GROUP) for each in entries if each.startswith(GROUP))
    is_member = f"request.userInfo.?groups.orValue([]).exists(g, g in {_literal(groups)})"
    return f"({_SENDER} in {_literal(users)} || {is_member})"


def _literal(names: list[str]) -> str:
    return dumps(names, ensure_ascii=False)  # CEL has no surrogate pairs.


def is_operator() -> str:
    """Whether the sender is the controller of the object's owner, whose own writes we have seen.

    Its account differs between clusters, so it is known by a right that `edit` and `admin` lack.
    """
    kinds = dumps(sorted({each.name for each in MAKERS}))
    group = "o.apiVersion.contains('/') ? o.apiVersion.split('/')[0] : ''"
    may_report = (
        f"authorizer.group({group}).resource(o.kind.lowerAscii() + 's').subresource('status')"
        ".namespace(request.namespace).check('update').allowed()"
    )
    return (
        f"({_SENDER}.startsWith('{SERVICE_ACCOUNT}') && {_OWNERS}.exists("
        f"o, o.?controller.orValue(false) && o.kind in {kinds} && {may_report}))"
    )


def matters() -> str:
    """Whether a write is a creation, or changes something that scheduling reads."""
    changes = ["oldObject == null"]
    for field in ("spec", "metadata.?ownerReferences", "status.?admission"):
        changes.append(f"object.?{field} != oldObject.?{field}")
    changes.append("object.?status.?admissionChecks != oldObject.?status.?admissionChecks")
    for part in ("labels", "annotations"):
        new, old = f"object.metadata.?{part}", f"oldObject.metadata.?{part}"
        differs = f"{new}[?k] != {old}[?k] && k.matches('{SCHEDULING_KEY}')"
        changes += (f"{each}.orValue({{}}).exists(k, {differs})" for each in (new, old))
    return f"({' || '.join(changes)})"
