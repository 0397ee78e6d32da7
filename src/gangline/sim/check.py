"""What Gangline would see in a set of manifests, and what in them it would not honour."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from gangline.dialects.core.store import Store
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.notice import Level, Notice
from gangline.dialects.reader.gangs import declare
from gangline.dialects.registry import OWNER_KINDS, QUEUES
from gangline.engine import Engine
from gangline.inputs.documents import Document, read_documents
from gangline.model import blockers, reasons
from gangline.model.facts import Fact, Gang, GangKey, Namespace, Pod
from gangline.model.policy import DEFAULT_QUEUE, Breakage, Policy, Queue
from gangline.model.quantity import GPU
from gangline.model.quota import format_meter
from gangline.model.reasons import Reason
from gangline.model.sizes import declared_size
from gangline.model.start_conditions import IMPOSSIBLE, Held
from gangline.sim.manifests.load import LoadedManifests, Note
from gangline.sim.manifests.source import Manifests

_OUR_KEY = re.compile(r"gangline\.dev/[a-z-]+")
_NOTED = (
    blockers.NeverInResourceQuota,
    blockers.Gated,
    reasons.NoFlavor,
    reasons.QueueForbidden,
    reasons.LimitTooLong,
    blockers.QueueClosed,
    blockers.UserForbidden,
    Held,
    *IMPOSSIBLE,
)


class GangSeen(Struct):
    """A gang that the manifests declare, with its queue and size."""

    name: str
    namespace: str
    kind: str
    queue: str
    pods: int
    gpus: float
    minimum: int


class QueueSeen(Struct):
    """A queue that the manifests declare, with its quota in words."""

    name: str
    parent: str
    guarantee: list[str]
    cap: list[str]


class Findings(Struct):
    """The result of `gangline check`."""

    gangs: list[GangSeen]
    queues: list[QueueSeen]
    notes: list[Note]

    @property
    def refusals(self) -> int:
        return sum(note.level is Level.REFUSED for note in self.notes)


def check(paths: Iterable[Path]) -> Findings:
    loaded = LoadedManifests(read_documents(paths, deep=True), goes_on=True)
    manifests = Manifests(loaded, at_once=True)
    facts = manifests.changes()
    engine = Engine.restore(Policy(), facts)
    engine.decide(0)
    gangs = list(_gangs(loaded, manifests, facts, engine.reasons()))
    gangs += _empty_groups(loaded, {(gang.kind, gang.namespace, gang.name) for gang in gangs})
    homes = _queue_documents(loaded)
    for status in engine.queues():
        if status.is_broken and (document := homes.get(status.name)):
            # Any other breakage may be cured by an object that is not in the files.
            level = Level.REFUSED if status.breakage is Breakage.INVALID else Level.NOTE
            loaded.note(
                document, Notice(f"cannot be used as it stands: {status.problem}", "", level)
            )
    queues = [_queue_seen(fact) for fact in facts if isinstance(fact, Queue)]
    notes = sorted(_without_echoes(loaded.notes), key=lambda note: (note.file, note.line))
    return Findings(gangs, sorted(queues, key=lambda queue: queue.name), notes)


def _without_echoes(notes: list[Note]) -> list[Note]:
    """Each note once. Where one of our keys is refused, nothing milder is said of it."""

    def subjects(note: Note) -> set[tuple[str, int, str]]:
        return {(note.file, note.line, key) for key in _OUR_KEY.findall(note.message)}

    refused = {each for note in notes if note.level is Level.REFUSED for each in subjects(note)}
    return [
        note
        for note in dict.fromkeys(notes)
        if note.level is Level.REFUSED or refused.isdisjoint(subjects(note))
    ]


def _gangs(
    loaded: LoadedManifests, manifests: Manifests, facts: list[Fact], waits: dict[GangKey, Reason]
) -> Iterator[GangSeen]:
    """The gangs in the facts. Notes in `loaded` what would block each of them."""
    members: defaultdict[GangKey, list[Pod]] = defaultdict(list)
    for fact in facts:
        if isinstance(fact, Pod) and fact.gang:
            members[fact.gang].append(fact)
    declared = {fact.key: fact for fact in facts if isinstance(fact, Gang)}
    homes = {fact.name: fact.queue for fact in facts if isinstance(fact, Namespace)}
    for key in members | declared:
        gang, pods = declared.get(key, Gang(key)), members.get(key, [])
        queue = gang.terms.queue or homes.get(key.namespace) or DEFAULT_QUEUE
        yield _seen(gang, queue, *declared_size(gang, pods))
        if pods or key in declared:
            document = manifests.document_of(gang if key in declared else pods[0])
            for reason in (gang.blocker, waits.get(key)):
                _note(loaded, document, reason)
        for pod in {pod.shape: pod for pod in pods if pod.blocker}.values():
            _note(loaded, manifests.document_of(pod), pod.blocker)


def _empty_groups(loaded: LoadedManifests, seen: set[tuple[str, str, str]]) -> Iterator[GangSeen]:
    """The gangs of the PodGroups that have no pods in the files."""
    for kind, item in loaded.objects:
        dialect, meta = OWNER_KINDS.get(kind), item.metadata
        is_group = dialect and kind.name == "PodGroup" and not isinstance(dialect, JobDialect)
        if dialect and is_group and (dialect.name, meta.namespace, meta.name) not in seen:
            gang = declare(dialect, dialect.key(item), item, [], Store()).gang
            document = loaded.documents[meta.uid]
            if isinstance(gang.blocker, blockers.Invalid):
                loaded.note(
                    document, Notice(gang.blocker.problem, gang.blocker.value, Level.REFUSED)
                )
            _note(loaded, document, gang.blocker)
            yield _seen(gang, gang.terms.queue or DEFAULT_QUEUE, 0, 0)


def _seen(gang: Gang, queue: str, pods: int, gpus: float) -> GangSeen:
    key = gang.key
    gpus = round(max(gpus, dict(gang.floor).get(GPU, 0)), 3)
    size = max(pods, gang.minimum)
    return GangSeen(
        key.name, key.namespace, key.kind, queue, size, gpus, gang.fewest or gang.minimum
    )


def _note(loaded: LoadedManifests, document: Document, reason: Reason | None) -> None:
    """Note the reason against the document, if it is one that the manifests themselves cause."""
    if isinstance(reason, blockers.Unsupported):
        message = f"sets {reason.constraint}, which Gangline cannot honour"
        loaded.note(document, Notice(message, reason.constraint, Level.REFUSED))
    elif isinstance(reason, blockers.ObjectMissing):
        message = f"needs more: {reason.missing_object} is not in the files"
        loaded.note(document, Notice(message, reason.missing_name, Level.NOTE))
    elif isinstance(reason, _NOTED):
        loaded.note(document, Notice(f"would wait: {reason}", "", Level.NOTE))


def _queue_documents(loaded: LoadedManifests) -> dict[str, Document]:
    dialects = {each.kind: each for each in QUEUES}
    return {
        dialects[kind].queue_name(item): loaded.documents[item.metadata.uid]
        for kind, item in loaded.objects
        if kind in dialects and not kind.namespaced
    }


def _queue_seen(queue: Queue) -> QueueSeen:
    guarantee, cap = (
        list(dict.fromkeys(format_meter(*each) for each in sorted(bound.items())))
        for bound in (queue.guarantee, queue.cap)
    )
    return QueueSeen(queue.name, queue.parent, guarantee, cap)
