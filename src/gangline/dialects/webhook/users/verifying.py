"""What `verifyUsers` refuses of those who are not trusted submitters."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Kind, Metadata
from gangline.dialects.core.pod_objects import POD, Template
from gangline.dialects.core.users import stamp_for, user_of
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.terms import raw_terms_of
from gangline.dialects.reader.owners import ancestors, is_queued, named_group
from gangline.dialects.reader.reader import Reader
from gangline.dialects.reader.replicas import FOLLOWED
from gangline.dialects.reader.users import stamp_above
from gangline.dialects.registry import JOB_KINDS
from gangline.dialects.schedulers.kueue.labels import local_queue_of
from gangline.dialects.schedulers.kueue.pods import GATES
from gangline.dialects.schedulers.kueue.workload import WORKLOAD
from gangline.dialects.schedulers.workload_api import with_group
from gangline.dialects.schedulers.yunikorn.access import User
from gangline.dialects.webhook.mutation import templates_in
from gangline.dialects.webhook.users.asking import Write, is_anothers, stamp_of_maker
from gangline.dialects.webhook.users.kinds import DECLARATIONS, SERVICES, kind_in
from gangline.dialects.webhook.users.writing import USER_KEYS, Place, metadata_in, said_in
from gangline.model.facts import GangKey

_SCHEDULERS_OWN = frozenset(
    [
        *(keys.ADMITTED, keys.SUSPENDED, keys.SECONDS_USED, keys.PARALLELISM, keys.RETRIED),
        *(keys.STARTED, keys.CHARGED_TO, keys.GUEST, keys.EVICTED_FOR, keys.FLAVORS),
        keys.MIRRORED,
    ]
)
_ALWAYS_FREE = keys.TIME_LIMIT, keys.RETRIES, keys.HOLD, keys.WHY, keys.FAKE
"""The beginnings of the keys that a running job may change."""
_CONCESSIONS = keys.PREEMPTIBLE, "volcano.sh/preemptable", keys.MOVABLE
"""The keys that a running job may set to "true", since that only gives protection up."""


def refusal(write: Write, reader: Reader) -> str:
    """Why the sender may not write this, or nothing."""
    meta = metadata_in(write.new)
    if write.new.get("kind") == "Binding":
        act = "bind a pod that waits for Gangline" if _waits(meta, reader) else None
    elif (kind := kind_in(write.new)) and not all(
        is_anothers(each, reader) for each in (write.new, write.old) if each
    ):
        act = next(_Inspection(write, kind, reader).forbidden_acts(), None)
    else:
        act = None
    return f"{write.sender.name} is not a trusted submitter, and so may not {act}" if act else ""


def _waits(pod: Metadata, reader: Reader) -> bool:
    return any(
        (each.metadata.namespace, each.metadata.name) == (pod.namespace, pod.name)
        and reader.serves(each.spec.scheduler_name)
        for each in reader.unbound.values()
    )


class _Inspection:
    """One write, and the pods that it bears on. Each check yields the acts that it finds."""

    def __init__(self, write: Write, kind: Kind, reader: Reader) -> None:
        self._write, self._kind, self._reader = write, kind, reader
        self._meta, self._old_meta = metadata_in(write.new), metadata_in(write.old or {})
        self._had, has = said_in(write.old or {}), said_in(write.new)
        self._known = {(place.key, str(value)) for place, value in self._had.items()}
        self._changes = {
            place: has.get(place)
            for place in has | self._had
            if has.get(place) != self._had.get(place)
        }
        """The new value in each place that has changed, which is None if it is gone."""

    def forbidden_acts(self) -> Iterator[str]:
        yield from self._naming()
        yield from self._forging()
        yield from self._admitting()
        yield from self._joining()
        if self._runs():
            yield from self._changing_terms()

    def _naming(self) -> Iterator[str]:
        for place, value in self._changes.items():
            if place.key in USER_KEYS and not self._may_say(place, value):
                act = f"set {place.key} to {str(value)[:100]!r}" if value else f"remove {place.key}"
                yield f"{act}: a job is the user's who made it, with that user's groups"

    @cached_property
    def _stamps(self) -> list[dict[str, str]]:
        """The sender's own name and groups, and those of the person that it makes pods for."""
        own = stamp_for(self._write.sender)
        return [own, stamp_of_maker(self._meta, self._reader)] if self._write.is_by_maker else [own]

    def _may_say(self, place: Place, value: Any) -> bool:
        sender, key = self._write.sender, place.key
        if not value:  # Nothing is lost if the object's own metadata still has the name.
            is_named = user_of(self._meta) and not (key == keys.GROUPS and place.is_own)
            return bool(is_named or not self._had.get(place))
        if any(value == stamp.get(key) for stamp in self._stamps):
            return True
        if not place.is_own and (key, str(value)) in self._known:
            return True  # A new template, or one that has moved in its list.
        with suppress(msgspec.DecodeError, RecursionError):
            user = msgspec.json.decode(str(value), type=User)
            is_senders = user.user == sender.name and {*user.groups} <= {*sender.groups}
            return is_senders and key not in (keys.USER, keys.GROUPS)
        return False

    def _forging(self) -> Iterator[str]:
        for place in self._changes:
            if place.key in _SCHEDULERS_OWN or (place.key == keys.ADDED and self._write.old):
                yield f"write or remove {place.key}: that is the scheduler's own record"
        if _nodes_in(self._write.new) - _nodes_in(self._write.old or {}):
            yield "set nodeName: use a nodeSelector, so that the pod waits its turn"

    def _admitting(self) -> Iterator[str]:
        new, old, store = self._write.new, self._write.old, self._reader.store
        if not old:
            return
        if self._kind is POD and _gates_of(old) - _gates_of(new):
            yield "lift a queue's scheduling gate: the scheduler does that when it admits the pod"
        if self._kind is WORKLOAD and any(
            _at(new, "status", field) != _at(old, "status", field)
            for field in ("admission", "admissionChecks")
        ):
            yield "change a Workload's admission or its checks"
        dialect = JOB_KINDS.get((self._kind.group, self._kind.name))
        if not dialect or not dialect.can_be_queued:
            return
        is_resumed = _at(old, *dialect.switch) and not _at(new, *dialect.switch)
        # A job that has reached its time limit is put back in line in this way.
        is_out_of_time = self._old_meta.annotations.get(keys.SUSPENDED) == keys.TIME_UP
        queue = local_queue_of(self._old_meta, store) or local_queue_of(self._meta, store)
        if is_resumed and queue and not is_out_of_time:
            yield f"resume a job of queue {queue}: the scheduler does that when it admits the job"

    def _joining(self) -> Iterator[str]:
        """A pod takes on the user of the gang that it joins, and lends the gang its own terms."""
        sender, reader = self._write.sender.name, self._reader
        joined = _gangs_named(self._write.old or {}, self._meta.namespace, reader)
        for key, pod in _gangs_named(self._write.new, self._meta.namespace, reader).items():
            if key in joined:
                continue
            owner, mates = reader.owner(key), _live(reader.members_of(key))
            user = (owner and user_of(owner.metadata)) or min(
                filter(None, (self._user_of(each) for each in mates)), default=sender
            )
            is_its_maker = self._write.is_by_maker and (self._meta.controller or key.uid)
            if user != sender and not is_its_maker:
                yield f"add pods to {key.name}, which is {user}'s"
            if is_queued(owner, reader.store) and not is_its_maker:
                yield f"add pods to {key.name}, which is admitted with the pods that it declares"
            if any(each.pod.node for each in mates) and not self._write.is_by_outside_account:
                yield from _outranking(pod, mates, key.name)

    def _user_of(self, member: Member) -> str:
        above = stamp_above(member.meta, self._reader.store)
        return member.raw_terms.user or above.get(keys.USER, "")

    def _runs(self) -> bool:
        old = self._write.old
        # A pod group that is deleted and made again would give its new terms to running pods.
        if not old and self._kind not in DECLARATIONS:
            return False
        if self._kind is POD and _at(old, "spec", "nodeName"):
            return _at(old, "status", "phase") not in ("Succeeded", "Failed")
        if keys.ADMITTED in self._old_meta.annotations:
            return True
        return any(each.pod.node for each in _live(self._reader.members_by(self._kind, self._meta)))

    def _changing_terms(self) -> Iterator[str]:
        advice = "while the job runs: stop it first"
        for place, value in self._changes.items():
            is_free = place.key.startswith(_ALWAYS_FREE) or (
                place.key in _CONCESSIONS and value == "true"
            )
            # The rest of a service's template reaches only new pods, which wait their turn.
            is_for_new_pods = self._kind in SERVICES and not (place.is_own or place.key in FOLLOWED)
            is_first_name = place.key in USER_KEYS and not user_of(self._old_meta)
            if not (is_free or is_for_new_pods or is_first_name):
                yield f"change {place.key} {advice}"
        if self._write.old and self._meta.controller != self._old_meta.controller:
            yield f"change the owner {advice}"


def _outranking(pod: Json, mates: list[Member], gang: str) -> Iterator[str]:
    """A gang has its highest pod's priority, and one pod can keep it from being evicted."""
    own = raw_terms_of(metadata_in(pod), str(_at(pod, "spec", "priorityClassName") or ""))
    for field, words in (("priority_class", "priority class"), ("preemptible", "protection")):
        known = {getattr(each.raw_terms, field) for each in mates}
        if getattr(own, field) not in ("", "true", *known):
            yield f"add a pod with another {words} to {gang} while that runs"


def _gangs_named(item: Json, namespace: str, reader: Reader) -> dict[GangKey, Json]:
    """The gangs of others' declaring that the object's pods would join, each with such a pod."""
    found = {}
    for part in (item, *templates_in(item.get("spec"))):
        meta = replace(metadata_in(part), namespace=namespace)
        with suppress(msgspec.ValidationError):
            meta = with_group(meta, msgspec.convert(part, Template).spec)
        if group := named_group(meta):
            found[group[0]] = part
        if above := ancestors(meta, reader.store):
            found[above[-1].key] = part
    return found


def _live(members: list[Member]) -> list[Member]:
    return [each for each in members if not (each.pod.finished or each.pod.terminating)]


def _nodes_in(item: Json) -> set[str]:
    return {str(node) for each in templates_in(item) if (node := each["spec"].get("nodeName"))}


def _gates_of(pod: Json) -> set[str]:
    return {each.get("name") for each in _at(pod, "spec", "schedulingGates") or ()} & {*GATES}


def _at(data: Any, *path: str) -> Any:
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return data
