"""Which GPUs a pod will take: by model, by memory, and whether a slice will do."""

from collections.abc import Mapping

from gangline.dialects.core import keys
from gangline.dialects.core.nodes import GPU_PRODUCT, SLICING_LABELS, is_sliced_product
from gangline.dialects.core.store import Store
from gangline.dialects.framework.convention import Convention, Said
from gangline.dialects.framework.topology import located
from gangline.dialects.gpus.fractions import parse_mib
from gangline.errors import InputError
from gangline.model.facts import Gang, Locality
from gangline.model.selectors import NodeSelector, Operator
from gangline.model.shape import GpuChoice

_USE, _SHUN = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
ANNOTATIONS = (keys.GPU_MODELS, keys.MIN_GPU_MEMORY, keys.GPU_SLICES, _USE, _SHUN)
_ANY = GpuChoice()


def read_choice(notes: Mapping[str, str], selectors: tuple[NodeSelector, ...]) -> GpuChoice:
    """Our names are whole words of the model's, so A10 is no A100. HAMi's are any part of it."""
    if not notes and not selectors:
        return _ANY
    own = tuple(f"-{word}-" for word in _words(notes, keys.GPU_MODELS))
    least = notes.get(keys.MIN_GPU_MEMORY)
    return GpuChoice(
        own or _words(notes, _USE),
        _words(notes, _SHUN),
        parse_mib(least, keys.MIN_GPU_MEMORY) if least else 0,
        _is_on(notes, keys.GPU_SLICES) or _selects_slices(selectors),
    )


class OneModel(Convention):
    """A gang that accepts several models gets one, since its ranks keep the slowest's pace."""

    def amend(self, gang: Gang, said: Said, store: Store) -> Gang:
        asks = {keys.GPU_MODELS, keys.MIN_GPU_MEMORY}
        for key in sorted(asks.intersection(said.by_roles[0][1])):
            if not any(key in notes for _, notes in said.by_roles[1:]):
                raise InputError(f"{key} works only on its pod template", value=key)
        roles = [role for (role,), notes in said.by_roles[1:] if not asks.isdisjoint(notes)]
        if not roles or _is_on(said.annotations, keys.MIX_GPU_MODELS):
            return gang
        return located(gang, [Locality(GPU_PRODUCT, roles=tuple(roles), gpus_only=True)])


def _words(notes: Mapping[str, str], key: str) -> tuple[str, ...]:
    words = {"-".join(word.upper().split()) for word in notes.get(key, "").split(",")}
    return tuple(sorted(words - {""}))


def _is_on(notes: Mapping[str, str], key: str) -> bool:
    if (word := notes.get(key, "false").strip().lower()) not in ("true", "false"):
        raise InputError(f'{key} is {notes[key]!r}; write "true" or "false"', value=notes[key])
    return word == "true"


def _selects_slices(selectors: tuple[NodeSelector, ...]) -> bool:
    """A pod that asks for such nodes by their labels knows what it gets."""
    return any(
        each.key in SLICING_LABELS
        or (each.key == GPU_PRODUCT and any(map(is_sliced_product, each.values)))
        for alternatives in selectors
        for selector in alternatives
        for each in selector
        if each.operator is Operator.IN
    )
