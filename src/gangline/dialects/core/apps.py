"""Deployments and StatefulSets: the owners that keep a number of like pods running."""

from msgspec import field

from gangline.dialects.core.objects import Fields, Kind, Metadata, Object


class Labelling(Fields):
    """A pod template's `metadata`. Every cluster has many templates, so no more is decoded."""

    metadata: Metadata = field(default_factory=Metadata)


class ReplicasSpec(Fields):
    """The `spec` of a Deployment or a StatefulSet."""

    replicas: int = 1
    template: Labelling = field(default_factory=Labelling)


class ReplicasObject(Object):
    """A Deployment or a StatefulSet."""

    spec: ReplicasSpec = field(default_factory=ReplicasSpec)


DEPLOYMENT, STATEFUL_SET = APPS = tuple(
    Kind("apps/v1", name, f"{name.lower()}s", ReplicasObject, optional=True, is_extra=True)
    for name in ("Deployment", "StatefulSet")
)
