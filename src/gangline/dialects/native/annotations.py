"""Gangline's own annotations that keep a gang to one domain or one GPU model."""

from gangline.dialects.core import keys
from gangline.dialects.core.parsing import is_on
from gangline.dialects.core.store import Store
from gangline.dialects.framework.convention import Convention, JobMetadata
from gangline.dialects.framework.topology import checked_label, located, on_one_gpu_model
from gangline.errors import InputError
from gangline.model.facts import Gang, Locality


class OneModel(Convention):
    """Gives one GPU model to a gang that accepts several, unless it allows a mix."""

    def amend(self, gang: Gang, metadata: JobMetadata, store: Store) -> Gang:
        asks = {keys.GPU_MODELS, keys.MIN_GPU_MEMORY}
        for key in sorted(asks.intersection(metadata.by_roles[0][1])):
            if not any(key in notes for _, notes in metadata.by_roles[1:]):
                raise InputError(f"{key} works only on its pod template", value=key)
        roles = [role for (role,), notes in metadata.by_roles[1:] if not asks.isdisjoint(notes)]
        if not roles or is_on(metadata.annotations, keys.MIX_GPU_MODELS):
            return gang
        return on_one_gpu_model(gang, tuple(roles))


class TopologyKeys(Convention):
    """Reads the required-topology and preferred-topology annotations, of a job or of a role."""

    def amend(self, gang: Gang, metadata: JobMetadata, store: Store) -> Gang:
        found: list[Locality] = []
        for roles, notes in metadata.by_roles:
            for key in (keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY):
                if key in notes:
                    required = key == keys.REQUIRED_TOPOLOGY
                    labels = map(checked_label, notes[key].split(","))
                    found += (Locality(each, required, roles) for each in labels)
        return located(gang, found)
