"""What is added to a queued job's pod template as the job is admitted, and taken off as it stops.

The template's annotation `gangline.dev/added` lists the additions. So the job can always be read as
it was submitted, and its next admission is not tied to the flavor of its last.
"""

from collections.abc import Mapping
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Fields, Json, Metadata
from gangline.dialects.core.pod_objects import PodSpec, Template, TolerationSpec

_Value = TypeVar("_Value")


class Toleration(TolerationSpec, omit_defaults=True):
    """A toleration with all of its fields, so that it can be written back."""

    toleration_seconds: int | None = None


class Marks(Fields, omit_defaults=True):
    """Additions to pods. It is stored in an annotation, so a field may only be added."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()

    def plus(self, other: "Marks") -> "Marks":
        return Marks(
            labels=self.labels | other.labels,
            annotations=self.annotations | other.annotations,
            node_selector=self.node_selector | other.node_selector,
            tolerations=self.tolerations + other.tolerations,
        )

    def new_to(self, meta: Metadata, spec: PodSpec) -> "Marks":
        """The part that a pod lacks. Its own choice of nodes is never overwritten."""
        had = {_essence(each) for each in spec.tolerations}
        new = {_essence(each): each for each in self.tolerations if _essence(each) not in had}
        return Marks(
            labels=dict(sorted(self.labels.items() - meta.labels.items())),
            annotations=dict(sorted(self.annotations.items() - meta.annotations.items())),
            node_selector=_without(self.node_selector, spec.node_selector),
            tolerations=tuple(new.values()),
        )


def marks_on(meta: Metadata) -> Marks | None:
    if keys.ADDED not in meta.annotations:
        return None
    try:
        return msgspec.json.decode(meta.annotations[keys.ADDED], type=Marks)
    except (msgspec.DecodeError, RecursionError):
        return Marks()


def as_submitted(template: Template) -> Template:
    """The template, or a pod of it, without what admission has added."""
    meta, spec = template.metadata, template.spec
    if (marks := marks_on(meta)) is None:
        return template
    notes = _without(meta.annotations, marks.annotations | {keys.ADDED: ""})
    added = {_essence(each) for each in marks.tolerations}
    return Template(
        metadata=replace(meta, labels=_without(meta.labels, marks.labels), annotations=notes),
        spec=replace(
            spec,
            node_selector=_without(spec.node_selector, marks.node_selector),
            tolerations=tuple(each for each in spec.tolerations if _essence(each) not in added),
        ),
    )


def set_marks(whole: Json, marks: Marks | None) -> None:
    """Give a whole template these marks in place of any that it has, or none."""
    template = msgspec.convert(whole, Template)
    if not marks and marks_on(template.metadata) is None:
        return
    bare = as_submitted(template)
    new = (marks or Marks()).new_to(bare.metadata, bare.spec)
    record = {keys.ADDED: msgspec.json.encode(new).decode()} if marks else {}
    meta, spec = whole.setdefault("metadata", {}), whole["spec"]
    pairs = zip(spec.get("tolerations", ()), template.spec.tolerations, strict=True)
    kept = [own for own, read in pairs if read in bare.spec.tolerations]
    _set(meta, "labels", bare.metadata.labels | new.labels)
    _set(meta, "annotations", bare.metadata.annotations | new.annotations | record)
    _set(spec, "nodeSelector", bare.spec.node_selector | new.node_selector)
    _set(spec, "tolerations", [*kept, *msgspec.to_builtins(new.tolerations)])


def _set(part: Json, field: str, value: object) -> None:
    if value:
        part[field] = value
    else:
        part.pop(field, None)


def _essence(toleration: TolerationSpec) -> tuple[str, ...]:
    return toleration.key, toleration.operator or "Equal", toleration.value, toleration.effect


def _without(own: Mapping[str, _Value], others: Mapping[str, object]) -> dict[str, _Value]:
    return {key: value for key, value in own.items() if key not in others}
