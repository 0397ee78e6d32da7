"""Compares a job's real pods with the templates by which it was judged."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from gangline.dialects.core.amendments import Amendment
from gangline.dialects.core.pod_objects import PodObject, Template
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Member, eldest
from gangline.dialects.pods.marks import as_submitted
from gangline.dialects.pods.templates import amendment_between, charged_as, with_amended_rules
from gangline.model.blockers import AwaitingDryRun
from gangline.model.facts import Admission, Gang, GangKey, Pod
from gangline.model.shape import Resources

# An operator sends such a pod after its leader, to a domain that is no rule for the next run.
_EXCLUSIVE = (
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/exclusive-topology",
)


def learn_from(members: Iterable[Member], key: GangKey, store: Store) -> bool:
    """Remember how the pods that wait differ from what was expected. Returns whether any does."""
    if not (questions := store.amendments.questions_of(key)):
        return False
    waiting = [m for m in members if not (m.pod.node or m.pod.terminating or m.pod.finished)]
    is_news = False
    for role in sorted(questions.keys() & {each.pod.role for each in waiting}):
        question, first = questions[role], eldest(m for m in waiting if m.pod.role == role)
        real = as_submitted(Template(metadata=first.meta, spec=first.spec))
        spec = store.defaulted(question.template.spec, key.namespace)
        template = PodObject(metadata=question.template.metadata, spec=spec)
        answer = store.amendments.answer_to(question)
        if not answer and real.spec == with_amended_rules(spec, None):
            continue
        seen = amendment_between(template, PodObject(metadata=real.metadata, spec=real.spec))
        if seen and any(each in real.metadata.annotations for each in _EXCLUSIVE):
            seen = replace(seen, node_selector=(answer or Amendment()).node_selector)
        if seen and seen != answer:
            store.amendments.correct(question, seen)
            is_news = True
    return is_news


def awaiting_dry_run(gang: Gang, members: Iterable[Member], store: Store) -> Gang:
    """The gang, held back if it has not started and it is not yet known what its pods will be."""
    if gang.blocker or gang.admission is Admission.GRANTED or not store.amendments.awaits(gang.key):
        return gang
    has_started = any(each.pod.node for each in members)
    return gang if has_started else replace(gang, blocker=AwaitingDryRun())


def admitted_sizes(gang: Gang) -> dict[str, Resources]:
    """What one pod of each role of a queued job is charged for."""
    return {role.name: role.late.shape.charged for role in gang.roles if role.late}


def as_admitted(pod: Pod, sizes: Mapping[str, Resources]) -> Pod:
    """The pod, charged for what its job was admitted for, however much admission has added."""
    if not (size := sizes.get(pod.role)):
        return pod
    heir = pod.heir and charged_as(pod.heir, size)
    return replace(pod, shape=charged_as(pod.shape, size), heir=heir)
