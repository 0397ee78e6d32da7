"""Make a sound tree of whatever queues were declared, so that a broken one harms no other."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gangline.model.policy import Breakage, Queue
from gangline.model.quantity import GPU, PODS
from gangline.model.quota import JOBS, REQUESTED_GPUS, Charge, format_meter, model_of

MAX_DEPTH = 32

_UNITS = {GPU, REQUESTED_GPUS}


class Problem(NamedTuple):
    """Why a queue cannot be used: for programs, and for people."""

    breakage: Breakage
    message: str


class ValidatedTree:
    """The declared queues, sorted into sound and broken, with the guarantees that can be kept."""

    def __init__(self, declared: Mapping[str, Queue], capacity: Callable[[str], int]) -> None:
        self.guarantees: dict[str, Charge] = {}
        """The guarantee of each sound queue, parents first."""
        self.broken: dict[str, Problem] = {}
        """The queues that cannot be used, and why."""
        self.warnings: dict[str, str] = {}
        """The queues that work, but not quite as they ask."""
        self._capacity = capacity
        self._are_units_alike = capacity(GPU) == capacity(REQUESTED_GPUS)
        self._children: dict[str, list[Queue]] = {}
        for queue in sorted(declared.values(), key=lambda queue: (queue.created, queue.name)):
            if problem := _problem(queue, declared):
                self.broken[queue.name] = problem
            else:
                self._children.setdefault(queue.parent, []).append(queue)
        self._share_out("", {})

    def _share_out(self, parent: str, available: dict[str, int]) -> Counter[str]:
        """Grant the children's guarantees, oldest first, so a new queue takes from no other.

        One that asks for more than the cluster has goes last, so that a slip harms no other.
        """
        granted: Counter[str] = Counter()
        for queue in sorted(self._children.get(parent, ()), key=self._asks_too_much):
            self.guarantees[queue.name] = {}
            self._check_meters(queue)
            own = {meter: self._grant(queue, meter, available) for meter in queue.guarantee}
            below = self._share_out(queue.name, available | self._in_both_units(own))
            if self._are_units_alike and below[GPU] and below[REQUESTED_GPUS]:
                below[GPU] += below.pop(REQUESTED_GPUS)
            if self._are_units_alike and own.keys() & _UNITS:
                below = Counter({meter: n for meter, n in below.items() if meter not in _UNITS})
            whole = {**below, **own}
            self.guarantees[queue.name] = {meter: n for meter, n in whole.items() if n}
            granted.update(whole)
            for meter, amount in self._in_both_units(whole).items():
                available[meter] = available.get(meter, self._capacity(meter)) - amount
        return granted

    def _in_both_units(self, amounts: Charge) -> dict[str, int]:
        """With no slices a card is a request, so queues that count either draw on one total."""
        gpus = [amounts[meter] for meter in _UNITS if meter in amounts]
        if not (gpus and self._are_units_alike):
            return dict(amounts)
        return {**amounts, **dict.fromkeys(_UNITS, max(gpus))}

    def _asks_too_much(self, queue: Queue) -> bool:
        return any(amount > self._capacity(meter) for meter, amount in queue.guarantee.items())

    def _check_meters(self, queue: Queue) -> None:
        """Warn of a limit on what no node has. A misspelt one would limit nothing, silently."""
        for meter in sorted({*queue.cap, *queue.borrowing_limit, *queue.lending_limit} - {JOBS}):
            if not self._capacity(meter) and self._capacity(PODS):
                lacking = f"GPUs of the model {model}" if (model := model_of(meter)) else meter
                self.warnings[queue.name] = f"it limits {lacking}, which no node has"

    def _grant(self, queue: Queue, meter: str, available: Mapping[str, int]) -> int:
        asked, capacity = queue.guarantee[meter], self._capacity(meter)
        left, cap = available.get(meter, capacity), queue.cap.get(meter, asked)
        granted = min(asked, left, cap)
        if granted < asked:
            if asked > capacity:
                bound = f"the cluster's {format_meter(meter, capacity)}"
            else:
                bound = "its cap" if cap < left else "what its parent and older queues leave"
            self.warnings[queue.name] = (
                f"its guarantee of {format_meter(meter, asked)} is above {bound}, "
                f"so it counts as {format_meter(meter, granted)}"
            )
        return granted


def _problem(queue: Queue, declared: Mapping[str, Queue]) -> Problem | None:
    """Follow the queue's parents up to the top, and say what stops that."""
    names = [queue.name]
    while not queue.problem:
        if not queue.parent:
            return None
        if queue.parent in names:
            cycle = ", ".join([*names, queue.parent])
            return Problem(Breakage.INVALID, f"its parents form a cycle: {cycle}")
        if queue.parent not in declared:
            message = f"{queue.name}'s parent, {queue.parent}, does not exist"
            return Problem(Breakage.PARENT_MISSING, message)
        if len(names) == MAX_DEPTH:
            return Problem(Breakage.INVALID, f"it is more than {MAX_DEPTH} levels deep")
        queue = declared[queue.parent]
        names.append(queue.name)
    if len(names) == 1:
        return Problem(queue.breakage, queue.problem)
    return Problem(Breakage.PARENT_BROKEN, f"{queue.name}, above it, is broken")
