"""What would become of a Job if it were submitted."""

from datetime import tzinfo

import msgspec
from msgspec import Struct

from gangline.dialects.core import keys
from gangline.dialects.core.objects import PRIORITY_CLASS, Json, timestamp
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.core.pod_objects import POD, PodObject, PodSpec
from gangline.dialects.jobs.job import JOB, JobObject
from gangline.dialects.pods.templates import tolerating_its_resources
from gangline.dialects.status.why import Answer, StartEstimate
from gangline.dialects.webhook.mutation import mutated
from gangline.errors import InputError
from gangline.model import blockers, reasons, replace
from gangline.model.decisions import Bind, Evict
from gangline.model.facts import Gang, GangKey
from gangline.model.quantity import counted
from gangline.model.start_conditions import IMPOSSIBLE
from gangline.views.pod_refusals import likely_refusals, over_quota
from gangline.views.view import View
from gangline.views.why import waiting_answer

_UID = "preview"
_HOPELESS = (
    reasons.NeverFits,
    reasons.TooLarge,
    reasons.BeyondPools,
    reasons.NeverInQuota,
    reasons.LimitTooLong,
    reasons.NoFlavor,
    blockers.Invalid,
    blockers.Unsupported,
    blockers.QueueMissing,
    blockers.UserForbidden,
    reasons.QueueForbidden,
    blockers.DependencyMissing,
    blockers.NeverInResourceQuota,
    *IMPOSSIBLE,
)


class Preview(Struct, frozen=True):
    """The answer for a Job that is not submitted yet."""

    answer: Answer
    impossible: bool = False
    """Whether the job could never start, however long it waited."""
    outlook: str = ""
    """What to say once the job is submitted, as in "It starts now." If empty, say the message."""
    refusals: tuple[str, ...] = ()
    """Why Kubernetes would refuse its pods, unless a webhook amends them."""


def preview(
    view: View, namespace: str, manifest: Json, *, discreet: bool, zone: tzinfo | None, brief: bool
) -> Preview:
    """Add the Job to the view and run a pass, which leaves the view unfit for other questions.

    With `brief` there is no estimate and no suggestion, which take long in a large cluster.
    """
    name, pod = _submit(view, namespace, manifest)
    assert view.reader
    store, written = view.reader.store, manifest["spec"]["template"]["spec"]
    facts = view.reader.take()
    for fact in facts:
        view.engine.learn(fact)
    own = [f.key for f in facts if isinstance(f, Gang) and (f.sweep or f.key).uid == _UID]
    if not own:
        raise InputError("the scheduler does not answer to the name that this job's pods give")
    minimum = max(f.minimum for f in facts if isinstance(f, Gang) and f.key in own)
    if over := over_quota(pod, minimum, namespace, store):
        answer = Answer(name, over.code, f"{name} would wait: {over}.", cause=str(over))
        return Preview(answer, impossible=True, outlook=f"It waits: {over}.")
    found = _after_a_pass(view, own, name, discreet=discreet, zone=zone, brief=brief)
    return replace(found, refusals=tuple(likely_refusals(pod, written, namespace, store)))


def _after_a_pass(
    view: View, own: list[GangKey], name: str, *, discreet: bool, zone: tzinfo | None, brief: bool
) -> Preview:
    now = timestamp(view.now)
    for decision in view.engine.decide(view.now):
        if isinstance(decision, Bind | Evict) and decision.gang in own:
            victims = len(decision.stops) if isinstance(decision, Evict) else 0
            how = f", by evicting {counted(victims, 'job')}" if victims else ""
            answer = Answer(
                name,
                "Starting",
                f"{name} would start now{how}.",
                position=1,
                estimated_start=now,
                as_of=now,
                foreign=view.foreign,
                estimate=StartEstimate.at_once(view.now),
            )
            return Preview(answer, outlook=f"It starts now{how}.")
    progress = view.engine.progress(own[0])
    reason = progress.reason if progress else None
    opening = f"{name} would wait: "
    if reason and brief:
        answer = Answer(name, reason.code, f"{opening}{reason}.", as_of=now, cause=str(reason))
    else:
        answer = waiting_answer(view, own[0], name, discreet=discreet, zone=zone, opening=opening)
    return Preview(
        replace(answer, foreign=view.foreign),
        impossible=isinstance(reason, _HOPELESS),
        outlook=f"It waits: {answer.cause}." if answer.cause else "",
    )


def _submit(view: View, namespace: str, manifest: Json) -> tuple[str, PodSpec]:
    """Give the view's reader the Job and its pods, and return the Job's name and a pod's spec.

    They are as the API server, the webhook and the Job controller would make them.
    """
    reader = view.reader
    assert reader
    reader.store.amendments.is_asking = False  # No dry run is made for this job.
    try:
        given = msgspec.convert(manifest, JobObject).metadata
        common = {"namespace": namespace, "creationTimestamp": timestamp(view.now + 1)}
        meta = manifest["metadata"] | common | {"uid": _UID, "ownerReferences": []}
        job = msgspec.convert(manifest | {"metadata": meta}, JobObject)
        template = manifest["spec"]["template"]
        data = {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"]}
        data["metadata"] = template.get("metadata", {}) | common
        owner = {"apiVersion": JOB.api_version, "kind": JOB.name, "name": given.name, "uid": _UID}
        data["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        pod = msgspec.convert(mutated(data, reader.store, [keys.SCHEDULER_NAME]), PodObject)
    except (msgspec.ValidationError, KeyError, TypeError) as error:
        raise InputError(f"that is no Job: {error}") from error
    class_name = pod.spec.priority_class_name
    if class_name and not reader.store.priority_class(class_name):
        names = (each.metadata.name for each in reader.store.all(PRIORITY_CLASS))
        known = filter(reader.store.priority_class, names)
        usable = sorted(name for name in known if not name.startswith("system-"))
        others = f"choose from {', '.join(usable)}" if usable else "the cluster has none for jobs"
        raise InputError(f"there is no PriorityClass {class_name}; {others}")
    reader.update(JOB, job)
    spec = reader.store.defaulted(reader.store.admitted(pod.spec), namespace)
    spec = tolerating_its_resources(spec)
    is_sweep = given.annotations.get(keys.SWEEP) == "true"
    for index in range(1 if is_sweep else checked_size(job.spec.at_once)):
        each = replace(pod.metadata, name=f"{given.name}-{index}", uid=f"{_UID}-{index}")
        reader.update(POD, PodObject(metadata=each, spec=spec))
    return given.name, spec
