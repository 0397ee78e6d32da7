"""Deployments and StatefulSets: the owners that keep a number of like pods running."""

from msgspec import field

from gangline.dialects.core.objects import Fields, Kind, Metadata, Object
from gangline.model.facts import Count


class Labelling(Fields):
    """A pod template's `metadata`. Every cluster has many templates, so no more is decoded."""

    metadata: Metadata = field(default_factory=Metadata)


class RollingUpdate(Fields):
    """A Deployment's `strategy.rollingUpdate`."""

    max_surge: int | str = "25%"


class Strategy(Fields):
    """A Deployment's `strategy`."""

    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = field(default_factory=RollingUpdate)


class ReplicasSpec(Fields):
    """The `spec` of a Deployment or a StatefulSet."""

    replicas: int = 1
    template: Labelling = field(default_factory=Labelling)
    strategy: Strategy = field(default_factory=Strategy)

    @property
    def surge(self) -> int:
        """How many pods more than `replicas` a Deployment may have. A percentage is rounded up."""
        text = str(self.strategy.rolling_update.max_surge)
        digits = text.removesuffix("%")
        if self.strategy.type == "Recreate" or not (digits.isdecimal() and len(digits) < 10):
            return 0
        return Count(int(digits), percent=digits != text).of(self.replicas)


class ReplicasObject(Object):
    """A Deployment or a StatefulSet."""

    spec: ReplicasSpec = field(default_factory=ReplicasSpec)


DEPLOYMENT, STATEFUL_SET = APPS = tuple(
    Kind("apps/v1", name, f"{name.lower()}s", ReplicasObject, optional=True, is_extra=True)
    for name in ("Deployment", "StatefulSet")
)
