"""KAI's topology constraints, whose levels may be aliases."""

from collections.abc import Iterator

from gangline.dialects.core.objects import Fields, Kind
from gangline.dialects.core.store import Store
from gangline.dialects.framework.topology import TopologyObject, at_level
from gangline.model.facts import Locality

TOPOLOGY = Kind(
    "kai.scheduler/v1alpha1", "Topology", "topologies", TopologyObject, False, optional=True
)


class Constraint(Fields):
    """The `topologyConstraint` of a KAI PodGroup or subgroup."""

    topology: str = ""
    required_topology_level: str = ""
    preferred_topology_level: str = ""

    def localities(self, store: Store) -> Iterator[Locality]:
        levels = (self.required_topology_level, True), (self.preferred_topology_level, False)
        for level, required in levels:
            if level:
                yield from at_level(TOPOLOGY, store, level, required=required, name=self.topology)
