"""Placement rules: the queue that an application ends up in, which may be made for it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.limits import LONGEST_NAME, at_most, shortened
from gangline.dialects.core.objects import NAMESPACE, Metadata, Object
from gangline.dialects.core.patterns import is_found
from gangline.dialects.core.store import Store
from gangline.dialects.core.users import YUNIKORN_USER, groups_of
from gangline.dialects.framework.convention import Convention, JobMetadata
from gangline.dialects.framework.queue import read_amounts
from gangline.dialects.framework.terms import in_queue, queue_of
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.pods.standing import ALLOW_PREEMPTION, asks_to_go_last
from gangline.dialects.schedulers.yunikorn.access import NOBODY, User, may_submit
from gangline.dialects.schedulers.yunikorn.config import (
    CONFIGS,
    DEFAULTS,
    PREFIX,
    ROOT,
    SCHEDULER,
    Config,
    Filter,
    Rule,
    Terms,
    decoded,
    read_config,
    text_in,
)
from gangline.dialects.schedulers.yunikorn.queues import queue_from
from gangline.errors import InputError
from gangline.model.blockers import QueueMissing, UserForbidden
from gangline.model.facts import Gang
from gangline.model.policy import DEFAULT_QUEUE, Queue
from gangline.model.quota import JOBS, by_request
from gangline.model.users import user_in

LABELS = ("applicationId", PREFIX + "app-id", PREFIX + "queue")
ANNOTATIONS = (
    PREFIX + "app-id",
    PREFIX + "queue",
    PREFIX + "task-groups",
    PREFIX + "task-group-name",
)
"""The annotations that mark a pod as YuniKorn's, as any of `LABELS` does."""

_FALLBACK = f"{ROOT}.default"
_MOST_LEVELS = 32
_QUOTAS = ("namespace.quota", "namespace.guaranteed", "namespace.maxApps")


class YuniKornLabels(Convention):
    """Puts a YuniKorn job in the queue that the placement rules choose."""

    kinds = (CONFIGS, DEFAULTS)

    def amend(self, gang: Gang, metadata: JobMetadata, store: Store) -> Gang:
        priority_class = store.priority_class(metadata.priority_class)
        if priority_class and asks_to_go_last(priority_class.metadata):
            gang = replace(gang, evicted_last=ALLOW_PREEMPTION not in metadata.annotations)
        if not gang.terms.submitter and YUNIKORN_USER in metadata.annotations:
            with suppress(InputError):  # That is an error only in a job of YuniKorn's, below.
                if (name := _user_of(metadata).user) != NOBODY:
                    gang = replace(gang, terms=replace(gang.terms, submitter=name))
        if not _applies(metadata) or gang.terms.queue:
            return gang
        application = _Application(metadata, store)
        if (queue := application.queue()) is not None:
            return in_queue(gang, queue)
        if denied := application.denied_queue():
            return in_queue(gang, denied)  # `YuniKornAccess` refuses it there.
        queue = application.provided or _FALLBACK
        refusal = QueueMissing(queue, "leaf queue")
        return replace(gang, terms=replace(gang.terms, queue=queue, refusal=refusal))

    def implied_queues(self, metadata: JobMetadata, store: Store) -> Iterator[Queue]:
        if _applies(metadata):
            yield from _Application(metadata, store).new_queues()


class YuniKornAccess(Convention):
    """Holds a job in a queue of queues.yaml to its ACLs and limits, by whatever key it names it."""

    def amend(self, gang: Gang, metadata: JobMetadata, store: Store) -> Gang:
        terms, queue = gang.terms, gang.terms.queue or _home_queue(metadata.namespace, store)
        if queue.partition(".")[0] != ROOT or not (text := text_in(store)):
            return gang
        user = _user_of(metadata, user_in(terms.submitter, metadata.namespace))
        terms = replace(terms, groups=tuple(map(shortened, user.all_groups)))
        if not terms.refusal and not may_submit(user, queue, read_config(text)):
            terms = replace(terms, refusal=UserForbidden(queue, shortened(user.user)))
        return replace(gang, terms=terms)


def _home_queue(namespace: str, store: Store) -> str:
    home = store.get(NAMESPACE, ("", namespace), Object)
    return queue_of(home.metadata) if home else ""


def _user_of(metadata: JobMetadata, name: str = "") -> User:
    """The user of YuniKorn's own annotation, or else the job's. May raise InputError."""
    name = name or metadata.get(keys.USER) or NOBODY
    stamped = User(user=name, groups=groups_of(name, metadata.annotations))
    given = decoded(metadata.annotations, "user.info", User)
    return stamped if not given or (given.user == name and stamped.groups) else given


def has_its_keys(meta: Metadata | JobMetadata) -> bool:
    has_label = any(key in meta.labels for key in LABELS)
    return has_label or any(key in meta.annotations for key in ANNOTATIONS)


def _applies(metadata: JobMetadata) -> bool:
    return metadata.scheduler == SCHEDULER or has_its_keys(metadata)


class _Application:
    """One job, as the placement rules see it."""

    def __init__(self, metadata: JobMetadata, store: Store) -> None:
        self._metadata = metadata
        self._config: Config | None = read_config(text) if (text := text_in(store)) else None
        self._nodes = self._config.nodes if self._config else {}
        self._store = store
        self._home = self._annotations_of(metadata.namespace)
        self.provided = (metadata.get(PREFIX + "queue") or metadata.labels.get("queue", "")).lower()
        self.user = _user_of(metadata)

    def _may_name(self, queue: str) -> bool:
        """Whether the job may use the queue that it names, where there is no queues.yaml.

        A new queue has no limits, so it must be no way out of those that the namespace is given.
        """
        home = self._store.get(NAMESPACE, ("", self._metadata.namespace), Object)
        own, default = (
            self._store.get(NativeQueue.kind, ("", n), Object) for n in (queue, DEFAULT_QUEUE)
        )
        return bool(own or not (default or (home and queue_of(home.metadata))))

    def queue(self) -> str | None:
        """The job's queue: empty for its namespace's own, and None if the rules reject the job."""
        if not self._config:  # With no queues.yaml, a queue is made by naming it.
            has_quota = any(PREFIX + key in self._home for key in _QUOTAS)
            own = f"{ROOT}.{self._metadata.namespace}" if has_quota else ""
            named = self._place(Rule(name="provided", create=True))
            return named if named and self._may_name(named) else own
        config = self._config
        return next((name for name in self._choices() if may_submit(self.user, name, config)), None)

    def denied_queue(self) -> str:
        """The first queue that a rule chose for a rejected job, or the nearest that exists."""
        name = next(self._choices(), "")
        while name and name not in self._nodes:
            name = name.rpartition(".")[0]
        return name

    def _choices(self) -> Iterator[str]:
        """The leaf queues that the rules choose, in their order."""
        assert self._config
        for rule in self._config.partition.placementrules or (Rule(name="provided"),):
            name = self._place(rule)
            if name and not ((node := self._nodes.get(name)) and (node.parent or node.queues)):
                yield name
        if _FALLBACK in self._nodes:
            yield _FALLBACK

    def new_queues(self) -> Iterator[Queue]:
        name = self.queue() or ""
        template = Terms()
        parts = name.split(".") if name else []
        for each in (".".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            if node := self._nodes.get(each):
                template = node.childtemplate or template
            elif each != name:
                yield queue_from(each, Terms(), self._config)
            else:
                queue = queue_from(each, template, self._config)
                yield _with_quota(queue, self._annotations_of(parts[-1]))

    def _annotations_of(self, namespace: str) -> Mapping[str, str]:
        found = self._store.get(NAMESPACE, ("", namespace), Object)
        return found.metadata.annotations if found else {}

    def _place(self, rule: Rule) -> str | None:
        if not _passes(rule.filter, self.user) or not (name := self._name(rule).lower()):
            return None
        if rule.name.lower() == "user" or not name.startswith(f"{ROOT}."):
            if not (parent := self._place(rule.parent) if rule.parent else ROOT):
                return None
            name = f"{parent}.{name if rule.name.lower() == 'fixed' else _escaped(name)}"
        if name not in self._nodes:
            at_most(LONGEST_NAME, name, "characters in its queue's name")
            at_most(_MOST_LEVELS, name.split("."), "levels in its queue's name")
        return name if (rule.create and all(name.split("."))) or name in self._nodes else None

    def _name(self, rule: Rule) -> str:
        tags = {
            **{key.lower(): value for key, value in self._metadata.labels.items()},
            "namespace": self._metadata.namespace,
            "namespace.parentqueue": self._home.get(PREFIX + "parentqueue", ""),
        }
        names = {"provided": self.provided, "user": self.user.user, "fixed": rule.value}
        return names.get(rule.name.lower(), tags.get(rule.value.lower(), ""))


def _with_quota(queue: Queue, notes: Mapping[str, str]) -> Queue:
    """The queue with the quota of the namespace that it is named after, whoever submits to it."""
    cap, guarantee = (
        by_request(read_amounts(decoded(notes, key, dict[str, str | int | float]) or {}))
        for key in _QUOTAS[:2]
    )
    most = notes.get(PREFIX + _QUOTAS[2], "")
    if most.isdecimal() and len(most) < 10:
        cap[JOBS] = int(most)
    return replace(queue, cap={**queue.cap, **cap}, guarantee=guarantee or queue.guarantee)


def _escaped(name: str) -> str:
    return name.replace(".", "_dot_")


def _passes(rule: Filter, user: User) -> bool:
    named = _is_among(user.user, rule.users) or any(_is_among(g, rule.groups) for g in user.groups)
    matches = named or not (rule.users or rule.groups)
    return not matches if rule.type.lower() == "deny" else matches


def _is_among(name: str, wanted: tuple[str, ...]) -> bool:
    """Whether a filter's list has the name. A list of one may be a regular expression."""
    is_pattern = len(wanted) == 1 and re.search(r"[\^$*+?()\[{}|]", wanted[0])
    found = is_found(wanted[0], name[:256]) if is_pattern else None
    return name in wanted if found is None else found
