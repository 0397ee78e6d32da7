"""A pod's part in a service: a Deployment, a StatefulSet or a LeaderWorkerSet."""

from msgspec import Struct

from gangline.model.quantity import counted
from gangline.model.queue_rules import AllowedProtection


class Replica(Struct, frozen=True, gc=False):
    """What a pod's owner means to do with it. Snapshots store this, as they do any fact."""

    service: str
    """The owner, by a name that is unique in the cluster."""
    stays: bool = True
    """False if the owner is about to remove the pod, as a rollout does its old ones."""
    lingers: bool = False
    """Whether it is to be removed only after all pods of an even older revision."""
    wanted: int = 0
    """How many pods the owner wants in the end, or 0 if that is not known."""
    surge: int = 0
    """How many more than that there may be during a rollout."""
    ordinal: int = -1
    """The replica's number, if the owner replaces replicas in place and removes the highest."""
    minimum: int | None = None
    """How many replicas the owner asks to have protected, if it does."""
    is_protected: bool = False
    """Whether this is one of those at the moment."""

    @property
    def fate(self) -> tuple[str, bool, bool]:
        """All that packing counts a booked pod by."""
        return self.service, self.stays, self.lingers

    def protection(self, name: str, allowed: AllowedProtection) -> str:
        """The sentence for `why` on the replica of this name, in a queue that allows so much."""
        opening = f"Its service protects {counted(self.minimum or 0, 'replica')} from eviction"
        if not self.is_protected:
            return f"{opening}. {name} is beyond that, and so is preemptible."
        limit = {
            AllowedProtection.ANY: "",
            AllowedProtection.WITHIN_GUARANTEE: ", while its queue is within its guarantee",
            AllowedProtection.NONE: ", but its queue allows no protection",
        }
        return f"{opening}. {name} is protected{limit[allowed]}."
