"""Volcano's network tiers, as node labels and localities. TrainJob reads them too."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.constraints import label_selector
from gangline.dialects.core.objects import Fields, Kind, LabelSelector, Named, Object
from gangline.dialects.core.parsing import one_of
from gangline.dialects.core.patterns import is_found
from gangline.dialects.core.store import Store
from gangline.errors import InputError
from gangline.model.facts import Locality, Node
from gangline.model.selectors import matches

_TIER = "volcano.sh/tier-"


class Pattern(Fields):
    """The `regexMatch` of a HyperNode member's selector."""

    pattern: str = ""


class MemberSelector(Fields):
    """The `selector` of a HyperNode's member."""

    exact_match: Named | None = None
    regex_match: Pattern | None = None
    label_match: LabelSelector | None = None

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        with suppress(InputError):
            if self.regex_match:
                return bool(is_found(self.regex_match.pattern, name))
            return matches(label_selector(self.label_match), labels)
        return False


class Member(Fields):
    """One of a HyperNode's `spec.members`: nodes, or other HyperNodes."""

    type: str = "Node"
    selector: MemberSelector = field(default_factory=MemberSelector)


class HyperSpec(Fields):
    """A HyperNode's `spec`."""

    tier: int = 1
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperObject(Object):
    """Volcano's HyperNode: one domain of the network, at one tier."""

    spec: HyperSpec = field(default_factory=HyperSpec)


HYPER_NODE = Kind(
    "topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes", HyperObject, False, optional=True
)


class NetworkTopology(Fields):
    """The `networkTopology` of a Volcano Job or PodGroup, or of a training runtime."""

    mode: str = "hard"
    highest_tier_allowed: int = 1
    highest_tier_name: str = ""


def in_network(topology: NetworkTopology | None, store: Store) -> Iterator[Locality]:
    """A `networkTopology` as localities: one required tier if it is hard, and preferred ones."""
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
    """An index of the HyperNodes in the store. It does not follow later changes."""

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
        """The node with a label for each tier, naming its highest HyperNode up to that tier."""
        labels: dict[str, str] = {}
        above = ""
        for tier in self._others:
            inner = above and self._holder(tier, "HyperNode", above, {})
            if above := inner or self._holder(tier, "Node", node.name, node.labels) or above:
                labels[f"{_TIER}{tier}"] = above
        return replace(node, labels={**node.labels, **labels}) if labels else node

    def _holder(self, tier: int, kind: str, name: str, labels: Mapping[str, str]) -> str:
        """The name of the HyperNode at this tier that has this member, or an empty string."""
        selecting = (
            holder
            for member, holder in self._others[tier]
            if member.type == kind and member.selector.selects(name, labels)
        )
        return self._named.get((tier, kind, name)) or next(selecting, "")


def _hyper_nodes(store: Store) -> list[HyperObject]:
    items = (item for item in store.all(HYPER_NODE) if isinstance(item, HyperObject))
    return sorted(items, key=lambda item: item.metadata.name)
