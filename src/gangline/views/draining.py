"""Which jobs a drain will stop, and when."""

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from gangline.model.facts import GangKey, Pod
from gangline.model.users import user_in
from gangline.views.view import View


class Stopped(NamedTuple):
    """A running job that will not have ended when its nodes must be empty."""

    at: float
    key: GangKey
    user: str
    pods_there: int
    """How many of its pods are on the nodes."""
    pods: int


def stopped_by(view: View, nodes: Container[str], deadline: float) -> list[Stopped]:
    """The jobs in the order of their stops. Each gets its grace period before the deadline."""
    there: defaultdict[GangKey, list[Pod]] = defaultdict(list)
    for pod in view.records:
        if isinstance(pod, Pod) and pod.gang and pod.node and pod.node in nodes:
            there[pod.gang] += () if pod.finished or pod.terminating else (pod,)
    found = []
    for each in view.standings:
        key = each.gang.key
        if pods := there.get(key):
            at = max(view.now, deadline - max(pod.tenure.grace for pod in pods))
            user = user_in(each.gang.terms.submitter, key.namespace)
            if each.ends > at:
                found.append(Stopped(at, key, user, len(pods), each.pods))
    return sorted(found)
