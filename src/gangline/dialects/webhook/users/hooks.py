"""The entries of the webhooks that know users, without their clientConfig."""

from collections.abc import Collection, Iterable, Iterator
from json import dumps

from gangline.dialects.core.objects import Json, Kind
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.schedulers.kueue.workload import WORKLOAD
from gangline.dialects.webhook.configuration import webhook
from gangline.dialects.webhook.users import conditions
from gangline.dialects.webhook.users.conditions import (
    HAS_CONTROLLER,
    IS_KUBERNETES,
    IS_MADE_BY_POD,
    IS_OUTSIDE_ACCOUNT,
    Claim,
    user_on,
)
from gangline.dialects.webhook.users.kinds import CRON_JOBS, DECLARATIONS, MAKERS, OPAQUE, UNWATCHED

_WRITES = "CREATE", "UPDATE"


def stamping(claim: Claim) -> Iterator[Json]:
    """The mutating webhooks that say whose a job is. A job is no less valid if we are away."""
    is_unnamed = conditions.may_be_senders()
    hands_on = dumps(sorted({each.plural for each in (*CRON_JOBS, *UNWATCHED)}))
    is_new = f"({is_unnamed} || request.resource.resource in {hands_on})"
    is_stripped = f"{user_on('oldObject')}.hasValue() && !{user_on('object')}.hasValue()"
    was_ours = claim.on("oldObject", is_pod=False)
    is_due = f"oldObject == null ? {is_new} : {is_stripped} || !{was_ours}"
    is_own = f"!{HAS_CONTROLLER}"
    pods = f"({is_own} || {IS_MADE_BY_POD}) && {is_unnamed} && {claim.on('object', is_pod=True)}"
    yield _open("user-pods", _plurals([POD]), pods, ["CREATE"])
    is_ours = claim.on("object", is_pod=False)
    jobs = f"{is_own} && ({is_due}) && ({is_ours} || oldObject != null && ({is_stripped}))"
    yield _open("user-jobs", _plurals(MAKERS), jobs, _WRITES)
    yield _open("user-others", _plurals(OPAQUE), f"{is_own} && {is_unnamed}", ["CREATE"])


def guarding(claim: Claim, trusted: Collection[str], *, validates: bool) -> Iterator[Json]:
    """The webhooks of `verifyUsers`: the validating ones, or the mutating ones that come first.

    They refuse only what is plainly ours if we are away. `trusted` has our own user too.
    """
    is_person = f"!{conditions.is_among(trusted)} && !{IS_KUBERNETES}"

    def when(condition: str) -> str:
        # One expression stops at the first part that is false, and the last asks the authorizer.
        return (
            f"{is_person} && {conditions.matters()} && {condition} && !{conditions.is_operator()}"
        )

    def is_ours(*, is_pod: bool) -> str:
        new, old = (claim.on(item, is_pod=is_pod) for item in ("object", "oldObject"))
        return f"({new} || oldObject != null && {old})"

    pods, jobs = is_ours(is_pod=True), is_ours(is_pod=False)
    groups = DECLARATIONS if validates else ()
    yield _closed("verify-pods", _plurals([POD]), when(pods), _WRITES)
    yield _closed("verify-jobs", _plurals((*MAKERS, *groups)), when(jobs), _WRITES)
    yield _open("verify-others", _plurals((*OPAQUE, *groups)), when(f"!{jobs}"), _WRITES)
    if not validates:
        return
    is_local = f"!{IS_OUTSIDE_ACCOUNT}"
    # A built-in kind's labels and annotations can be written through its status too.
    built_in = (each for each in (POD, *MAKERS) if "." not in each.group)
    statuses = _plurals(built_in, "/status")
    yield _closed("verify-status", statuses, when(f"{is_local} && {jobs}"), ["UPDATE"])
    if claim.has_kueues_jobs:
        status = _plurals([WORKLOAD], "/status")
        yield _closed("verify-workloads", status, when(is_local), ["UPDATE"])
    bindings = [("", "pods/binding"), ("", "bindings")]
    yield _open("verify-bindings", bindings, f"{is_person} && {is_local}", ["CREATE"])


def _plurals(kinds: Iterable[Kind], part: str = "") -> list[tuple[str, str]]:
    return sorted({(each.group, each.plural + part) for each in kinds})


def _closed(
    name: str, resources: list[tuple[str, str]], condition: str, operations: Iterable[str]
) -> Json:
    made = webhook(name, resources, condition)
    return made | {"rules": [each | {"operations": [*operations]} for each in made["rules"]]}


def _open(
    name: str, resources: list[tuple[str, str]], condition: str, operations: Iterable[str]
) -> Json:
    return _closed(name, resources, condition, operations) | {"failurePolicy": "Ignore"}
