"""Elastic pods that are of no use apart, such as one replica of a model that spans nodes."""

from collections import Counter
from typing import NamedTuple

from gangline.engine.gangs.members import Members
from gangline.model.facts import Bundle, Gang, Pod
from gangline.model.reasons import PodsMissing


class Together(list[Pod]):
    """Pods that are placed all at once or not at all. Unlike other groups, they may differ."""


class Bundled(NamedTuple):
    """A gang's waiting pods, by how they may start."""

    loose: list[Pod]
    whole: list[Together]
    lack: PodsMissing | None
    """Why some pods are in neither list: the others of their bundle are not there."""


def least(pods: list[Pod]) -> list[Pod]:
    """The fewest of a group's pods that can be placed."""
    return pods if isinstance(pods, Together) else pods[:1]


def bundled(spec: Gang, members: Members, waiting: list[Pod]) -> Bundled:
    if not spec.bundles:
        return Bundled(waiting, [], None)
    bundles = {each.role: each for each in spec.bundles}
    have = Counter(_key(bundles, pod) for pod in (*members.placed.values(), *members.done(spec)))
    loose, short = [], dict[tuple[str, int], Together]()
    for pod in waiting:
        key = _key(bundles, pod)
        if pod.role in bundles and have[key] < bundles[pod.role].size:
            if have[key] + len(own := short.setdefault(key, Together())) < bundles[pod.role].size:
                own.append(pod)
        else:
            loose.append(pod)
    whole, lack = [], None
    # A bundle that has lost a pod goes first, since the rest of it takes room for nothing.
    for key, pods in sorted(short.items(), key=lambda item: not have[item[0]]):
        if (present := have[key] + len(pods)) == (size := bundles[key[0]].size):
            whole.append(pods)
        else:
            lack = lack or PodsMissing(present, size, key[0])
    return Bundled(loose, whole, lack)


def in_bundle_order(spec: Gang, pods: list[Pod]) -> list[Pod]:
    """The pods, with those of one bundle next to each other, so that a minimum takes whole ones."""
    bundles = {each.role: each for each in spec.bundles if each.by_rank}
    return sorted(pods, key=lambda pod: _key(bundles, pod)[1]) if bundles else pods


def _key(bundles: dict[str, Bundle], pod: Pod) -> tuple[str, int]:
    bundle = bundles.get(pod.role)
    return pod.role, pod.rank // bundle.size if bundle and bundle.by_rank else 0
