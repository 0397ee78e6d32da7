"""Kueue's topology annotations, each of which is for one set of pods."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from gangline.dialects.core.limits import Few
from gangline.dialects.core.objects import Fields, Kind
from gangline.dialects.core.parsing import parse_size
from gangline.dialects.core.store import Store
from gangline.dialects.framework.convention import JobMetadata
from gangline.dialects.framework.topology import TopologyObject, at_level, for_roles
from gangline.dialects.schedulers.kueue.objects import PREFIX
from gangline.errors import InputError
from gangline.model.facts import Locality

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
