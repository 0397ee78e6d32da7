"""A job's queue, submitter, time limit and stand on eviction, from wherever they are written."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.limits import shortened
from gangline.dialects.core.objects import Metadata, PriorityClassObject
from gangline.dialects.core.users import user_of
from gangline.dialects.pods.standing import preemptible_mark
from gangline.errors import InputError
from gangline.model.facts import Gang, Pod, Protection, Terms
from gangline.model.policy import ALL_GROUNDS, DEFAULT_QUEUE
from gangline.model.quantity import parse_duration

_Value = TypeVar("_Value")

_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


class RawTerms(NamedTuple):
    """The terms that one object gives, unparsed. An empty string means that one is not set."""

    queue: str = ""
    user: str = ""
    time_limit: str = ""
    preemptible: str = ""
    priority_class: str = ""
    never_preempts: bool = False
    movable: str = ""


_NO_TERMS = RawTerms()


def raw_terms_of(
    meta: Metadata, priority_class: str = "", never_preempts: bool = False
) -> RawTerms:
    written = meta.labels | meta.annotations
    raw_terms = RawTerms(
        queue_of(meta),
        user_of(meta),
        written.get(keys.TIME_LIMIT, ""),
        preemptible_mark(meta),
        priority_class,
        never_preempts,
        written.get(keys.MOVABLE, ""),
    )
    return _NO_TERMS if raw_terms == _NO_TERMS else raw_terms


def queue_of(meta: Metadata) -> str:
    own = meta.labels.get(keys.QUEUE) or meta.annotations.get(keys.QUEUE)
    volcano = meta.annotations.get(_VOLCANO_QUEUE) or meta.labels.get("volcano.sh/queue-name", "")
    return shortened(own or unless_default(volcano))


def unless_default(queue: str) -> str:
    """The queue's name, unless it is Volcano's filled-in `default`, which counts as no name.

    The namespace's queue then applies.
    """
    return "" if queue == DEFAULT_QUEUE else queue


@lru_cache(maxsize=4096)
def read_terms(*levels: frozenset[RawTerms]) -> Terms:
    """The terms, each from the first level that sets it. The pods' level is last.

    Raises InputError.
    """
    if len(queues := _values(levels, "queue")) > 1:
        raise InputError(
            f"its pods name the queues {' and '.join(queues)}; choose one", value=queues[1]
        )
    for text in _values(levels, "time_limit"):
        parse_time_limit(text)
    for text in _values(levels, "preemptible"):
        parse_preemptible(text)
    for text in _values(levels, "movable"):
        parse_movable(text)
    return readable_terms(*levels)


def readable_terms(*levels: frozenset[RawTerms]) -> Terms:
    """The terms as `read_terms` gives them, but leaving out whatever cannot be read."""
    never_preempts = any(raw_terms.never_preempts for level in levels for raw_terms in level)
    return Terms(
        queue=min(_values(levels, "queue"), default=""),
        submitter=min(_values(levels, "user"), default=""),
        # The longest counts, since a user extends a limit on one pod after another.
        time_limit=max(_parsed(parse_time_limit, _values(levels, "time_limit")), default=None),
        preemptible=_preemptible(levels),
        grounds=frozenset() if never_preempts else ALL_GROUNDS,
        movable=min(_parsed(parse_movable, _values(levels, "movable")), default=None),
    )


def with_priority_class(gang: Gang, priority_class: PriorityClassObject | None) -> Gang:
    """The gang with the priority class that its job or group names, in place of its pods'."""
    if not priority_class:
        return gang
    grounds = frozenset() if priority_class.preemption_policy == "Never" else gang.terms.grounds
    return replace(gang, priority=priority_class.value, terms=replace(gang.terms, grounds=grounds))


def heeding_marks(gang: Gang, written: Terms, pods: Iterable[Pod]) -> Gang:
    """The gang, not made preemptible by a project's default if one of its pods is protected."""
    is_default = gang.terms.preemptible and written.preemptible is None
    if is_default and any(pod.protection is Protection.NEVER for pod in pods):
        return replace(gang, terms=replace(gang.terms, preemptible=None))
    return gang


def in_queue(gang: Gang, queue: str) -> Gang:
    """The gang in this queue, unless it names a queue already."""
    return gang if gang.terms.queue else replace(gang, terms=replace(gang.terms, queue=queue))


def seconds_used(annotations: Mapping[str, str]) -> int:
    """How long a job ran in its earlier admissions."""
    text = annotations.get(keys.SECONDS_USED, "")
    return int(text) if text.isdecimal() and len(text) < 12 else 0


def parse_time_limit(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise InputError(f"a time limit of {text!r} leaves no time; write it like 2h", value=text)
    return seconds


def parse_preemptible(text: str) -> bool:
    return _whether("preemptible", text)


def parse_movable(text: str) -> bool:
    return _whether("movable", text)


def _whether(quality: str, text: str) -> bool:
    if (word := text.strip().lower()) not in ("true", "false"):
        raise InputError(
            f'{text!r} does not say if it is {quality}; write "true" or "false"', value=text
        )
    return word == "true"


def _preemptible(levels: tuple[frozenset[RawTerms], ...]) -> bool | None:
    """The job's mark or else its pods'. If only some pods refuse eviction, each has its own."""
    mark = min(_parsed(parse_preemptible, _values(levels, "preemptible")), default=None)
    if mark is False and not _values(levels[:-1], "preemptible"):
        is_unanimous = all(each.preemptible.strip().lower() == "false" for each in levels[-1])
        return False if is_unanimous else None
    return mark


def _values(levels: Iterable[frozenset[RawTerms]], field: str) -> list[str]:
    """The distinct values of the field, sorted, at the first level that sets it."""
    values = ({getattr(raw_terms, field) for raw_terms in level} - {""} for level in levels)
    return sorted(next(filter(None, values), ()))


def _parsed(parse: Callable[[str], _Value], texts: list[str]) -> Iterator[_Value]:
    for text in texts:
        with suppress(InputError):
            yield parse(text)
