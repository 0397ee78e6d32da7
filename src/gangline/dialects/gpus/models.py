"""Which GPUs a pod will take: by model, by memory, and whether a slice will do."""

from collections.abc import Mapping

from gangline.dialects.core import keys
from gangline.dialects.core.nodes import GPU_PRODUCT, SLICING_LABELS, is_sliced_product
from gangline.dialects.core.parsing import is_on
from gangline.dialects.gpus.fractions import parse_mib
from gangline.model.selectors import NodeSelector, Operator
from gangline.model.shape import GpuChoice

_USE, _SHUN = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
ANNOTATIONS = (keys.GPU_MODELS, keys.MIN_GPU_MEMORY, keys.GPU_SLICES, _USE, _SHUN)
_ANY = GpuChoice()


def read_choice(notes: Mapping[str, str], selectors: tuple[NodeSelector, ...]) -> GpuChoice:
    """The GPUs that a pod accepts, from its annotations and node selectors.

    Our names match whole words of a model's name, so A10 is no A100. HAMi's match any part of it.
    """
    if not notes and not selectors:
        return _ANY
    own = tuple(f"-{word}-" for word in _words(notes, keys.GPU_MODELS))
    least = notes.get(keys.MIN_GPU_MEMORY)
    return GpuChoice(
        own or _words(notes, _USE),
        _words(notes, _SHUN),
        parse_mib(least, keys.MIN_GPU_MEMORY) if least else 0,
        is_on(notes, keys.GPU_SLICES) or _selects_slices(selectors),
    )


def _words(notes: Mapping[str, str], key: str) -> tuple[str, ...]:
    words = {"-".join(word.upper().split()) for word in notes.get(key, "").split(",")}
    return tuple(sorted(words - {""}))


def _selects_slices(selectors: tuple[NodeSelector, ...]) -> bool:
    """Whether the pod selects nodes with sliced cards by label, and so knows what it gets."""
    return any(
        names_slices(each.key, value)
        for alternatives in selectors
        for selector in alternatives
        for each in selector
        if each.operator is Operator.IN
        for value in each.values
    )


def names_slices(key: str, value: str) -> bool:
    """Whether whoever selects nodes by this label knows how their cards are sliced."""
    return key in SLICING_LABELS or (key == GPU_PRODUCT and is_sliced_product(value))
