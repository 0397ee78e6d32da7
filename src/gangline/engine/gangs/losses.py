"""The pods that a running gang has lost, which tell what their replacements will need."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain

from gangline.model.facts import Pod
from gangline.model.shape import Shape


class Losses:
    """The lost pods that no replacement has been placed for, by role and shape."""

    __slots__ = ("_lost", "_unwitnessed")

    def __init__(self) -> None:
        self._lost: dict[tuple[str, Shape], list[Pod]] = {}
        self._unwitnessed: set[str] = set()

    def add(self, pod: Pod, *, witnessed: bool = True) -> None:
        """Record a loss. It is not `witnessed` if the pod had ended before it was first seen."""
        self._lost.setdefault((pod.role, pod.shape), []).append(pod)
        if not witnessed:
            self._unwitnessed.add(pod.uid)

    def clear(self) -> None:
        self._lost.clear()
        self._unwitnessed.clear()

    def make_good(self, replacement: Pod) -> None:
        """Strike off one loss of the replacement's role, of its shape if there is one."""
        if not self._lost:
            return
        kinds = [
            (replacement.role, replacement.shape),
            *(kind for kind in self._lost if kind[0] == replacement.role),
        ]
        if kind := next(filter(self._lost.__contains__, kinds), None):
            self._lost[kind].pop()
            if not self._lost[kind]:
                del self._lost[kind]

    def rewrite(self, change: Callable[[Pod], Pod]) -> None:
        lost, self._lost = self._lost, {}
        for pod in chain.from_iterable(lost.values()):
            self.add(change(pod))

    def shapes(self) -> set[Shape]:
        return {shape for _, shape in self._lost}

    def unreplaced(self, waiting: Iterable[Pod], placed: Iterable[Pod]) -> list[Pod]:
        """The lost pods for which no replacement is among the `waiting` pods."""
        replacements = (
            Counter((pod.role, pod.shape) for pod in waiting) if self._lost else Counter()
        )
        # A pod that failed before we saw it may have been replaced already, by any younger pod.
        youngest: dict[str, float] = {}
        if self._unwitnessed:
            for pod in placed:
                youngest[pod.role] = max(pod.created, youngest.get(pod.role, pod.created))
        return [
            pod
            for kind, pods in self._lost.items()
            for pod in sorted(pods, key=lambda pod: pod.uid)[replacements[kind] :]
            if pod.uid not in self._unwitnessed or youngest.get(pod.role, 0) <= pod.created
        ]
