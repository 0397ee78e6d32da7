"""What pods have asked for so far. Packing learns from this alone."""

from collections import Counter

from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.shape import KEEPING, Shape

_MOST_KINDS = 128
_LONGEST_INTERVAL = 512

# Past this many requests the counts are halved, so that old habits fade.
_MEMORY = 32_768


class Demand:
    """Counts the GPU requests seen, with old ones fading."""

    def __init__(self) -> None:
        self._counts: Counter[Shape] = Counter()
        self._seen = self._studied = 0

    def see(self, shape: Shape) -> None:
        count = self._counts.get(shape, 0)
        if count or (shape.uses_gpus and shape.share != KEEPING):
            self._counts[shape] = count + 1
            self._seen += 1

    def retract(self, shape: Shape) -> None:
        if count := self._counts.pop(shape, 0):
            self._seen -= 1
            if count > 1:
                self._counts[shape] = count - 1

    @property
    def has_news(self) -> bool:
        """Whether enough requests have come since the last study to be worth another."""
        return self._seen >= self._studied + min(max(self._studied, 1), _LONGEST_INTERVAL)

    def study(self) -> dict[Shape, int]:
        """The commonest kinds of request, or none if they all take whole GPUs."""
        self._studied = self._seen
        if self._counts.total() > _MEMORY:
            self._counts = +Counter({shape: count // 2 for shape, count in self._counts.items()})
        if not any(shape.share for shape in self._counts):
            return {}
        kinds: Counter[Shape] = Counter()
        for shape, count in self._counts.items():
            requests = tuple(each for each in shape.requests if each[0] in (GPU, CPU, MEMORY))
            kinds[Shape(requests, shape.share, nodes=shape.nodes)] += count
        common = sorted(kinds, key=lambda shape: (-kinds[shape], repr(shape)))[:_MOST_KINDS]
        return {shape: kinds[shape] for shape in common} if any(k.share for k in common) else {}
