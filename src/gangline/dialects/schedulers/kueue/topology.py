"""Kueue's topology annotations, each of which is for one set of pods."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from gangline.data import without_nulls
from gangline.dialects.core.limits import Few
from gangline.dialects.core.objects import Fields, Json, Kind
from gangline.dialects.core.parsing import parse_size
from gangline.dialects.core.store import Store
from gangline.dialects.framework.convention import JobMetadata
from gangline.dialects.framework.topology import TopologyObject, at_level, for_roles
from gangline.dialects.schedulers.kueue.objects import FLAVOR, PREFIX, FlavorObject
from gangline.errors import InputError
from gangline.model.facts import HOSTNAME, Locality, Node

TOPOLOGY = Kind(
    PREFIX + "v1beta2",
    "Topology",
    "topologies",
    TopologyObject,
    namespaced=False,
    optional=True,
    also=("v1beta1", "v1alpha1"),
)

_SET = PREFIX + "podset-"
_GROUP, _SIZE = _SET + "group-name", _SET + "slice-size"
_SLICE = _SET + "slice-required-topology"


class Slices(Fields):
    """One entry of the podset-slice-required-topology-constraints annotation."""

    topology: str
    size: int


def asks_for_topology(notes: Mapping[str, str]) -> bool:
    return any(key.startswith(_SET) and "-topology" in key for key in notes)


def topology_request(notes: Mapping[str, str]) -> Json:
    """A pod set's `topologyRequest`, from its template's annotations."""
    request: Json = {
        word: notes.get(f"{_SET}{word}-topology") for word in ("required", "preferred")
    }
    request["unconstrained"] = notes.get(f"{_SET}unconstrained-topology") == "true" or None
    return without_nulls(request | {"podSetGroupName": notes.get(_GROUP)})


def levels_of(flavors: Iterable[str], store: Store) -> list[str]:
    """The node labels by which Kueue would tell where pods of these flavors are, if by any."""
    for name in flavors:
        flavor = store.get(FLAVOR, ("", name), FlavorObject)
        item = flavor and store.get(TOPOLOGY, ("", flavor.spec.topology_name), TopologyObject)
        if item and (levels := [each.node_label for each in item.spec.levels]):
            return [HOSTNAME] if levels[-1] == HOSTNAME else levels
    return []


def topology_assignment(levels: list[str], nodes: Iterable[Node]) -> Json | None:
    """How many pods each domain has, in the compact form of `v1beta2`."""
    counts = Counter(tuple(node.labels.get(level, "") for level in levels) for node in nodes)
    if not (levels and counts):
        return None
    domains = sorted(counts)
    values = [
        {"individual": {"roots": list(own)}} if len(set(own)) > 1 else {"universal": own[0]}
        for own in zip(*domains, strict=True)
    ]
    pods = [counts[domain] for domain in domains]
    pod_counts = {"individual": pods} if len(set(pods)) > 1 else {"universal": pods[0]}
    whole = {"domainCount": len(domains), "valuesPerLevel": values, "podCounts": pod_counts}
    return {"levels": levels, "slices": [whole]}


def localities(metadata: JobMetadata, store: Store) -> Iterator[Locality]:
    for roles, notes in metadata.by_roles[1:]:
        group = notes.get(_GROUP)
        alike = metadata.by_roles[1:] if group else ()
        together = tuple(role for (role,), own in alike if own.get(_GROUP) == group)
        for word in ("required", "preferred"):
            if level := notes.get(f"{_SET}{word}-topology"):
                found = at_level(TOPOLOGY, store, level, required=word == "required")
                yield from for_roles(found, together or roles)
        for each in _slices(notes):
            found = at_level(TOPOLOGY, store, each.topology, required=True)
            yield from for_roles(found, roles, parse_size(str(each.size), _SIZE))


def _slices(notes: Mapping[str, str]) -> Sequence[Slices]:
    if level := notes.get(_SLICE):
        if _SIZE not in notes:
            raise InputError(f"{_SLICE} needs {_SIZE}", value=_SLICE)
        return [Slices(topology=level, size=parse_size(notes[_SIZE], _SIZE))]
    try:
        return msgspec.json.decode(notes.get(f"{_SLICE}-constraints", "[]"), type=Few[Slices])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{_SLICE}-constraints: {error}", value=_SLICE) from error
