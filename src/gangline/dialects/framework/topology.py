"""Where a gang's pods lie to each other: our own keys, pods' ranks, and Volcano's network tiers."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.constraints import label_selector, one_of
from gangline.dialects.core.objects import Fields, Kind, LabelSelector, Named, Object
from gangline.dialects.core.store import Store
from gangline.dialects.framework.convention import Convention, Said
from gangline.errors import InputError
from gangline.model.facts import HOSTNAME, Gang, Locality, Node
from gangline.model.selectors import matches

_TIER = "volcano.sh/tier-"
_LABEL = re.compile(r"([-a-z0-9.]+/)?[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?")
_RANKS = (
    *(keys.RANK, "volcano.sh/task-index", "training.kubeflow.org/replica-index"),
    *("leaderworkerset.sigs.k8s.io/worker-index", "batch.kubernetes.io/job-completion-index"),
    *("apps.kubernetes.io/pod-index", "kueue.x-k8s.io/pod-group-pod-index"),
)
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"


class Level(Fields):
    node_label: str
    alias: str = ""


class TopologySpec(Fields):
    levels: tuple[Level, ...] = ()
    """The widest first."""


class TopologyObject(Object):
    """Kueue's or KAI's."""

    spec: TopologySpec = field(default_factory=TopologySpec)


class Pattern(Fields):
    pattern: str = ""


class MemberSelector(Fields):
    exact_match: Named | None = None
    regex_match: Pattern | None = None
    label_match: LabelSelector | None = None

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        with suppress(re.error, InputError):
            if self.regex_match:
                return bool(re.search(self.regex_match.pattern, name))
            return matches(label_selector(self.label_match), labels)
        return False


class Member(Fields):
    type: str = "Node"
    selector: MemberSelector = field(default_factory=MemberSelector)


class HyperSpec(Fields):
    tier: int = 1
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperObject(Object):
    spec: HyperSpec = field(default_factory=HyperSpec)


HYPER_NODE = Kind(
    "topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes", HyperObject, False, optional=True
)


class NetworkTopology(Fields):
    mode: str = "hard"
    highest_tier_allowed: int = 1
    highest_tier_name: str = ""


class TopologyKeys(Convention):
    def amend(self, gang: Gang, said: Said, store: Store) -> Gang:
        found: list[Locality] = []
        for roles, notes in said.by_roles:
            for key in (keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY):
                labels = map(checked_label, notes[key].split(",")) if key in notes else ()
                found += (Locality(each, key == keys.REQUIRED_TOPOLOGY, roles) for each in labels)
        return located(gang, found)


def located(gang: Gang, localities: Iterable[Locality]) -> Gang:
    found = tuple(dict.fromkeys((*gang.localities, *localities)))
    return replace(gang, localities=found) if found else gang


def checked_label(text: str) -> str:
    if not _LABEL.fullmatch(label := text.strip()):
        raise InputError(f"{text!r} is no node label; write it like {keys.RACK}", value=text)
    return label


def rank_of(labels: Mapping[str, str], pods_per_job: int = 1) -> int:
    """A pod's place among those of its role, or -1."""
    for key in _RANKS:
        if key in labels:
            index, job = labels[key], labels.get(_JOB_INDEX, "0")
            if (index + job).isdecimal() and index and job and len(index + job) < 12:
                return int(job) * pods_per_job + int(index)
    return -1


def at_level(
    kind: Kind, store: Store, level: str, *, required: bool, name: str = ""
) -> Iterator[Locality]:
    """A Topology lets its pods close up inside that level and, if they may, widen step by step."""
    for item in sorted(store.all(kind), key=lambda item: item.metadata.name):
        if isinstance(item, TopologyObject) and name in ("", item.metadata.name):
            levels = item.spec.levels
            if own := next((e for e in levels if level in (e.node_label, e.alias)), None):
                near = levels[levels.index(own) + 1 :] if required else levels
                yield Locality(own.node_label, required)
                yield from (Locality(e.node_label, False) for e in near if e.node_label != HOSTNAME)
                return
    yield Locality(checked_label(level), required)


def in_network(topology: NetworkTopology | None, store: Store) -> Iterator[Locality]:
    if not topology:
        return
    specs = [item.spec for item in _hyper_nodes(store)]
    tiers = sorted({spec.tier for spec in specs})
    if one_of({"hard": True, "soft": False}, topology.mode):
        name = topology.highest_tier_name
        named = [spec.tier for spec in specs if spec.tier_name == name]
        most = max(named, default=-1) if name else topology.highest_tier_allowed
        tiers = [tier for tier in tiers if tier <= most]
        yield Locality(f"{_TIER}{tiers.pop() if tiers else name or most}")
    yield from (Locality(f"{_TIER}{tier}", required=False) for tier in tiers)


class Network:
    """The HyperNodes, as they are when it is made."""

    def __init__(self, store: Store) -> None:
        self._named: dict[tuple[int, str, str], str] = {}
        self._others: dict[int, list[tuple[Member, str]]] = {}
        for item in sorted(_hyper_nodes(store), key=lambda item: item.spec.tier):
            tier, name = item.spec.tier, item.metadata.name
            others = self._others.setdefault(tier, [])
            for member in item.spec.members:
                if exact := member.selector.exact_match:
                    self._named.setdefault((tier, member.type, exact.name), name)
                else:
                    others.append((member, name))

    def labelled(self, node: Node) -> Node:
        """With a label for each tier: its highest HyperNode that is no higher than that."""
        labels, above = dict[str, str](), ""
        for tier in self._others:
            inner = above and self._holder(tier, "HyperNode", above, {})
            if above := inner or self._holder(tier, "Node", node.name, node.labels) or above:
                labels[f"{_TIER}{tier}"] = above
        return replace(node, labels={**node.labels, **labels}) if labels else node

    def _holder(self, tier: int, kind: str, name: str, labels: Mapping[str, str]) -> str:
        selecting = (
            holder
            for member, holder in self._others[tier]
            if member.type == kind and member.selector.selects(name, labels)
        )
        return self._named.get((tier, kind, name)) or next(selecting, "")


def for_roles(
    localities: Iterable[Locality], roles: tuple[str, ...], size: int = 0
) -> list[Locality]:
    return [replace(each, roles=roles, size=size) for each in localities]


def _hyper_nodes(store: Store) -> list[HyperObject]:
    items = (item for item in store.all(HYPER_NODE) if isinstance(item, HyperObject))
    return sorted(items, key=lambda item: item.metadata.name)
