"""What a gang needs to reach its minimums."""

from dataclasses import dataclass, field

from gangline.model.facts import Pod
from gangline.model.reasons import Reason


@dataclass(slots=True)
class MissingPods:
    pods: list[Pod] = field(default_factory=list)
    """Pods that can be bound now."""
    absent: list[Pod] = field(default_factory=list)
    """Stand-ins for pods that are expected, and so get holds."""
    overdue: Reason | None = None
    """Set if some of those should be here by now."""
    missing: Reason | None = None
    """Set if pods are lacking that nothing is known about."""

    def __bool__(self) -> bool:
        return bool(self.pods or self.absent or self.missing)

    def expect(self, stand_ins: list[Pod], short: int, reason: Reason) -> None:
        self.absent += stand_ins
        if stand_ins:
            self.overdue = self.overdue or reason
        if len(stand_ins) < short:
            self.missing = self.missing or reason


def take(pods: list[Pod], role: str, count: int) -> tuple[list[Pod], list[Pod]]:
    """The first `count` pods of the role, and all the others."""
    taken: list[Pod] = []
    others: list[Pod] = []
    for pod in pods:
        (taken if pod.role == role and len(taken) < count else others).append(pod)
    return taken, others
