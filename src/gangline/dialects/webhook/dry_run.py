"""The pod with which the API server is asked what it would make of a template."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from gangline.data import without_nulls
from gangline.dialects.core.amendments import Question
from gangline.dialects.core.objects import Json, Kind
from gangline.dialects.core.pod_objects import RESTRICTED, Template
from gangline.dialects.pods.marks import as_submitted, set_marks
from gangline.dialects.webhook.mutation import templates_in


def trial_pod(question: Question, kind: Kind, job: Json) -> Json:
    """A pod of the template, as the operator of this `job` would send it.

    A decoded template has only what scheduling reads, and webhooks and policies may read anything.
    So the template is looked up in the whole job.
    """
    template, own = question.template, job["metadata"]
    (whole,) = whole_templates(without_nulls(job), [template])
    owner = {"apiVersion": job.get("apiVersion", kind.api_version), "kind": kind.name}
    owner |= {"name": own["name"], "uid": own["uid"], "controller": True}
    meta = {
        "generateName": f"{own['name'][:40].rstrip('.-')}-",
        "namespace": question.gang.namespace,
        "labels": template.metadata.labels,
        "annotations": template.metadata.annotations,
        "ownerReferences": [owner],
    }
    if whole:
        set_marks(whole, None)
    spec = whole["spec"] if whole else sketch(template)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def whole_templates(job: Json, templates: Iterable[Template]) -> list[Json | None]:
    """The part of the job that each template was read from, if any. Equal ones pair up in order."""
    spare = list(templates_in(job["spec"]))
    found = []
    for template in templates:
        index = next((i for i, each in enumerate(spare) if _is(each, as_submitted(template))), None)
        found.append(None if index is None else spare.pop(index))
    return found


def _is(whole: Json, template: Template) -> bool:
    """Whether the template was read from `whole`. A dialect may have added to what it read."""
    with suppress(msgspec.ValidationError):
        found = as_submitted(msgspec.convert(whole, Template))
        meta, spec = found.metadata, found.spec
        return (
            spec.containers == template.spec.containers[: len(spec.containers)]
            and spec.tolerations == template.spec.tolerations
            and spec.node_selector == template.spec.node_selector
            and spec.affinity == template.spec.affinity
            and meta.labels.keys() <= template.metadata.labels.keys()
            and meta.annotations.items() <= template.metadata.annotations.items()
        )
    return False


def sketch(template: Template) -> Json:
    """A spec for a template that the job does not hold, as a TrainJob holds none."""
    spec = template.spec
    containers = [
        {
            "name": each.name,
            "image": each.image or "unknown",
            "resources": msgspec.to_builtins(each.resources),
            "securityContext": RESTRICTED,
        }
        for each in spec.containers
    ]
    return {
        "containers": without_nulls(containers),
        "schedulerName": spec.scheduler_name,
        "nodeSelector": spec.node_selector,
        "tolerations": msgspec.to_builtins(spec.tolerations),
    } | ({"runtimeClassName": spec.runtime_class_name} if spec.runtime_class_name else {})
