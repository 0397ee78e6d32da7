"""What admission does to a template's pods, beyond what LimitRanges and RuntimeClasses tell.

That is the work of admission plugins and of mutating webhooks. It is learnt from a dry run of the
pod, which `serve` makes, and from the job's real pods, which have the last word.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gangline.dialects.core.pod_objects import NodeAffinity, Template, TolerationSpec
from gangline.model.facts import GangKey

_FEW_GANGS = 256
_DIGEST_BYTES = 8
_SAVED_DIGEST_BYTES = 2 * _DIGEST_BYTES + len('"",')


class Amendment(Struct, frozen=True, omit_defaults=True):
    """How a pod differs from its template. It is stored, so a field may only be added."""

    requests: dict[str, int] = {}
    """How much more of each resource the pod requests, or less."""
    tolerations: tuple[TolerationSpec, ...] = ()
    node_selector: dict[str, str] = {}
    node_affinity: NodeAffinity | None = None
    limits: dict[str, int] = {}
    """How much higher the pod's limits are, which only a ResourceQuota counts."""


SavedAmendments: TypeAlias = tuple[tuple[Amendment, tuple[str, ...]], ...]
"""Each amendment, with the digests that it is known for."""


class Question(NamedTuple):
    """One role's template, of whose pods we would know what admission makes."""

    gang: GangKey
    template: Template
    digest: str
    """What equal templates of one namespace have in common."""

    @property
    def own_digest(self) -> str:
        """Under this, what the gang's own pods have shown is kept."""
        return _digest(self.digest, self.gang)


class Amendments:
    """The amendments that are known, and the templates whose dry runs are still to come."""

    def __init__(self) -> None:
        self.is_asking = False
        """Whether dry runs are being made, so that it is worth waiting for one."""
        self.unasked: dict[str, Question] = {}
        """The templates that need a dry run, by digest. Whoever makes one takes it out."""
        self._known: dict[str, Amendment] = {}
        self._awaited: set[str] = set()
        self._questions: dict[GangKey, dict[str, Question]] = {}
        self._askers: dict[str, dict[GangKey, Question]] = {}
        self._gangs_kept = 0
        self._round = 0
        self._behind: dict[int, set[GangKey]] = {}
        """For each round of dry runs, the gangs that came later and so must not start first."""

    def of(self, gang: GangKey, role: str, template: Template) -> Amendment | None:
        """The amendment to a role's pods, if it is known. A new template is noted for a dry run."""
        question = Question(gang, template, _digest(gang.namespace, _essence(template, gang)))
        if gang not in self._questions:
            for behind in self._behind.values():
                behind.add(gang)
        digest, own = question.digest, self._questions.setdefault(gang, {})
        if digest not in self._askers:
            self.unasked[digest] = question
            if digest not in self._known:
                self._awaited.add(digest)
                if self.is_asking:
                    self._behind.setdefault(self._round, set())
        own[role] = self._askers.setdefault(digest, {})[gang] = question
        return self.answer_to(question)

    def answer_to(self, question: Question) -> Amendment | None:
        return self._known.get(question.own_digest) or self._known.get(question.digest)

    def questions_of(self, gang: GangKey) -> dict[str, Question]:
        """The templates that the gang was read from, by role."""
        return self._questions.get(gang, {})

    def questions(self) -> list[Question]:
        """One question for each template that is in use."""
        return [next(reversed(askers.values())) for askers in self._askers.values()]

    def awaits(self, gang: GangKey) -> bool:
        """Whether the gang waits for a dry run: its own, or that of a gang which came earlier."""
        own = self.questions_of(gang).values()
        return self.is_asking and (
            any(each.digest in self._awaited for each in own)
            or any(gang in behind for behind in self._behind.values())
        )

    def begin_round(self) -> int | None:
        """A number for the templates that are new since the last call, if there are any.

        Gangs that come after those templates wait until `end_round` is called with it.
        """
        if self._round not in self._behind:
            return None
        self._round += 1
        return self._round - 1

    def end_round(self, number: int) -> set[GangKey]:
        """Let later gangs go ahead of this round, if they still wait for it. Returns them."""
        return self._behind.pop(number, set())

    def settle(self, digest: str, amendment: Amendment | None) -> list[GangKey]:
        """Take a dry run's answer or, with None, do without. Returns the gangs that it changes."""
        is_news = digest in self._awaited or amendment not in (None, self._known.get(digest))
        self._awaited.discard(digest)
        if amendment and digest in self._askers:
            self._known[digest] = amendment
        return list(self._askers.get(digest, ())) if is_news else []

    def correct(self, question: Question, amendment: Amendment) -> None:
        """Remember what a gang's real pods are like, and doubt the dry run that said otherwise."""
        if question.own_digest not in self._known:
            self.unasked[question.digest] = question
        self._known[question.own_digest] = amendment

    def doubt(self, is_concerned: Callable[[str], bool]) -> list[GangKey]:
        """Ask again in these namespaces. Returns the gangs whose real pods no longer count.

        An old answer serves until the new one comes.
        """
        corrected = []
        for askers in self._askers.values():
            for question in askers.values():
                if is_concerned(question.gang.namespace):
                    self.unasked[question.digest] = question
                    if self._known.pop(question.own_digest, None):
                        corrected.append(question.gang)
        return corrected

    @property
    def is_untidy(self) -> bool:
        """Whether so many gangs have come since `keep_only` that it is worth another call."""
        return len(self._questions) > 2 * self._gangs_kept + _FEW_GANGS

    def keep_only(self, exists: Callable[[GangKey], bool]) -> None:
        """Forget all that no gang needs any longer."""
        self._questions = {gang: own for gang, own in self._questions.items() if exists(gang)}
        self._gangs_kept = len(self._questions)
        used = [each for own in self._questions.values() for each in own.values()]
        self._askers = {}
        for each in used:
            self._askers.setdefault(each.digest, {})[each.gang] = each
        digests = {*self._askers, *(each.own_digest for each in used)}
        self._known = {digest: each for digest, each in self._known.items() if digest in digests}
        self.unasked = {digest: each for digest, each in self.unasked.items() if digest in digests}
        self._awaited &= digests

    def saved(self, most_bytes: int) -> SavedAmendments:
        """What is known, within a size. Amendments to the size of pods go first."""
        alike: defaultdict[bytes, list[str]] = defaultdict(list)
        for digest, amendment in self._known.items():
            alike[msgspec.json.encode(amendment)].append(digest)
        kept = []
        for text in sorted(alike, key=lambda text: not self._known[alike[text][0]].requests):
            room = (most_bytes - len(text) - 8) // _SAVED_DIGEST_BYTES
            if digests := alike[text][: max(0, room)]:
                most_bytes -= len(text) + 8 + _SAVED_DIGEST_BYTES * len(digests)
                kept.append((self._known[digests[0]], tuple(digests)))
        return tuple(kept)

    def recall(self, saved: SavedAmendments) -> Iterable[GangKey]:
        """Take up what an earlier leader knew. Returns the gangs to read again, which is all."""
        self._known |= {digest: amendment for amendment, digests in saved for digest in digests}
        self._awaited -= self._known.keys()
        return self._questions.keys()


def _digest(*parts: object) -> str:
    text = msgspec.json.encode(parts, order="sorted")
    return blake2b(text, digest_size=_DIGEST_BYTES).hexdigest()


def _essence(template: Template, gang: GangKey) -> object:
    """The template without its commands, and without the labels that only name its job."""
    meta, spec = template.metadata, template.spec
    labels = {key: each for key, each in meta.labels.items() if each not in (gang.name, gang.uid)}
    containers = tuple(replace(each, command=(), args=()) for each in spec.containers)
    return labels, meta.annotations, replace(spec, containers=containers)
