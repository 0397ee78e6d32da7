"""Follows the namespaces that have a ResourceQuota, and says which jobs may make pods there."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from gangline.dialects.core.objects import Kind, Object, named
from gangline.dialects.core.resource_quota import RESOURCE_QUOTA, Amounts, QuotaObject
from gangline.dialects.core.store import Store
from gangline.dialects.framework.group import Member
from gangline.dialects.reader.quota_needs import Need, need_of
from gangline.dialects.reader.quota_turns import Refusal, Turns, Verdict
from gangline.dialects.registry import OWNER_KINDS
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.spec import JOB
from gangline.errors import InputError
from gangline.model.facts import Admission, Gang, GangKey, Pod
from gangline.model.shape import Resources


@dataclass(slots=True)
class _Home:
    """What bears on one namespace's quotas. It is kept even with none, since one may come."""

    quotas: dict[str, QuotaObject] = field(default_factory=dict)
    owners: dict[tuple[Kind, str], Object] = field(default_factory=dict)
    needs: dict[tuple[Kind, str], Need | None] = field(default_factory=dict)
    """The needs that have been read since their owner or the quotas last changed."""
    members: dict[str, Member] = field(default_factory=dict)
    services: dict[str, Resources] = field(default_factory=dict)
    """The requests of the pods that never end, whichever scheduler has them."""
    turns: Turns | None = None
    verdicts: Mapping[GangKey, Verdict] = field(default_factory=dict)


class QuotaGate:
    """Holds back Volcano Jobs, Volcano PodGroups and queued jobs until their pods can be made."""

    def __init__(self, store: Store, serves: Callable[[str], bool]) -> None:
        self._store, self._serves = store, serves
        self._homes: defaultdict[str, _Home] = defaultdict(_Home)
        self._stale: set[str] = set()
        self._overruled: set[GangKey] = set()

    @property
    def has_overruled(self) -> bool:
        """Whether `admit` has refused a job, which the engine learns from the next facts."""
        return bool(self._overruled)

    def object_changed(self, kind: Kind, namespace: str, name: str) -> None:
        if kind is not RESOURCE_QUOTA and kind not in OWNER_KINDS:
            return
        home, item = self._touch(namespace), self._store.get(kind, (namespace, name), kind.fields)
        if kind is RESOURCE_QUOTA:
            old = home.quotas.pop(name, None)
            if isinstance(item, QuotaObject):
                home.quotas[name] = item
            if not (old and name in home.quotas and old.spec == home.quotas[name].spec):
                home.turns, home.needs = None, {}
            self._stale.add(namespace)
            return
        home.owners.pop((kind, name), None)
        # A PodGroup's need depends on the job above it.
        groups = [
            each for each in home.needs if each[0] is Volcano.kind and kind is not Volcano.kind
        ]
        for each in ((kind, name), *groups):
            home.needs.pop(each, None)
        if item:
            home.owners[kind, name] = item

    def settings_changed(self, is_concerned: Callable[[str], bool]) -> None:
        for namespace in filter(is_concerned, self._homes):
            self._touch(namespace).needs.clear()

    def see(self, pod: Pod, member: Member | None = None) -> None:
        """Count a pod. Only one that may be in a gang has a `member`."""
        home = self._touch(pod.namespace)
        if member:
            home.members[pod.uid] = member
        if pod.tenure.endless and not (pod.finished or pod.terminating):
            home.services[pod.uid] = pod.shape.requests
        else:
            home.services.pop(pod.uid, None)

    def forget(self, namespace: str, uid: str) -> None:
        if namespace in self._homes:
            home = self._touch(namespace)
            home.members.pop(uid, None)
            home.services.pop(uid, None)

    def changes(self) -> list[GangKey]:
        """Review the namespaces that have changed. Returns the gangs whose verdicts have."""
        changed = set(self._overruled)
        for namespace in self._stale:
            home = self._homes[namespace]
            old = home.verdicts
            try:
                new = self._review(home) if home.quotas else {}
            except Exception as error:  # Kubernetes enforces the quotas all the same.
                self._store.contain(f"the ResourceQuotas of {namespace}", error)
                home.turns, new = None, {}
            changed.update(key for key in {*old, *new} if old.get(key) != new.get(key))
            home.verdicts = new
        self._stale.clear()
        return sorted(changed)

    def refusal(self, key: GangKey) -> Refusal | None:
        return verdict.refusal if (verdict := self._verdict(key)) else None

    def has_say_over(self, key: GangKey) -> bool:
        """Whether the job waits here or makes its pods by leave, and so is a gang with none."""
        return bool((verdict := self._verdict(key)) and (verdict.refusal or verdict.pods))

    def allowance(self, key: GangKey) -> Mapping[str, int] | None:
        """How many pods of each role a Volcano Job may have. None if no quota limits it.

        A job that `changes` has yet to judge may have none.
        """
        home = self._homes.get(key.namespace)
        if not (home and home.quotas):
            return None
        if verdict := home.verdicts.get(key):
            return verdict.pods
        is_judged = (JOB, key.name) in home.needs
        return None if is_judged else {}

    def admit(self, key: GangKey) -> bool:
        """Whether a job that the engine has admitted may be resumed. If so, it has the quota."""
        home = self._homes.get(key.namespace)
        if not (home and home.turns) or home.turns.admit(key):
            return True
        self._overruled.add(key)
        self._touch(key.namespace)
        return False

    def facts_for(self, gang: Gang) -> Iterator[Gang]:
        """The gang with its refusal, if it has one."""
        refusal, _, roles = self._verdict(gang.key) or Verdict()
        if refusal and not gang.blocker:
            gang = replace(gang, blocker=refusal, roles=roles or gang.roles)
        if gang.admission is Admission.WANTED and (refusal or gang.key in self._overruled):
            # The engine takes back an admission only when the job stops asking for one.
            yield replace(gang, admission=None)
        yield gang

    def note_sent(self) -> None:
        self._overruled.clear()

    def _verdict(self, key: GangKey) -> Verdict | None:
        return home.verdicts.get(key) if (home := self._homes.get(key.namespace)) else None

    def _touch(self, namespace: str) -> _Home:
        home = self._homes[namespace]
        if home.quotas:
            self._stale.add(namespace)
        return home

    def _need_of(self, kind: Kind, owner: Object, quotas: list[QuotaObject]) -> Need | None:
        try:
            return need_of(kind, owner, quotas, self._store, self._serves)
        except Exception as error:
            self._store.contain(named(kind, owner.metadata), error)
            return None

    def _review(self, home: _Home) -> Mapping[GangKey, Verdict]:
        quotas = [*home.quotas.values()]
        for (kind, name), owner in home.owners.items():
            if (kind, name) not in home.needs:
                home.needs[kind, name] = self._need_of(kind, owner, quotas)
        reported: Amounts = Counter()
        for quota in quotas:
            with suppress(InputError):
                reported += quota.read(quota.status.used)
        home.turns = home.turns or Turns(quotas)
        needs = [*filter(None, home.needs.values())]
        home.turns.review(needs, home.members.values(), home.services, reported)
        return home.turns.verdicts
