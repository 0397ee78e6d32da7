"""Keeps since when each gang has been idle, and tells the cache whenever that changes."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from gangline.dialects.core.objects import Kind, Object
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.pods.uptime import up_since
from gangline.kube.watch import Identity
from gangline.live.idle import dcgm
from gangline.live.idle.holdings import Holdings, holdings_of, keepers_of
from gangline.live.idle.prometheus import NoAnswerError, Prometheus, Source, connected
from gangline.live.process import faults, metrics
from gangline.live.watch.cache import ClusterCache
from gangline.model.facts import GangKey, GpusIdle, Node, Pod

log = logging.getLogger(__name__)

_READINGS_PER_WINDOW = 4
# A reading stands until the next has had its time, and that of looking back.
_READING_SECONDS = 40.0
_LOOK_BACK_SECONDS = 10.0
# One query of the past covers about this many cards, for this many windows.
_CARDS_AT_ONCE, _WINDOWS_AT_ONCE = 64, 240


@dataclass(slots=True)
class _Spell:
    """A gang's present stretch of idleness."""

    since: int
    holdings: Holdings
    cards: Collection[dcgm.Card]
    may_be_older: bool
    """Whether nobody watched before `since`, so that Prometheus has to be asked about that."""

    def extend(self, past: Mapping[float, dcgm.Quiet], start: int, window: int) -> None:
        """Move `since` back, by idle windows that end no earlier than `start`."""
        earliest = max(self.holdings.up_since, self.holdings.last_ending)
        while self.may_be_older and self.since >= start:
            before = self.since - window
            quiet = past.get(self.since, {})
            self.may_be_older = before >= earliest and self.holdings.are_idle(quiet)
            if self.may_be_older:
                self.since = before


class IdleWatcher:
    """Reads Prometheus a few times in each window. Whatever is not known to be idle is busy.

    It must be the cache's listener for pods, or be told of them by that.
    """

    def __init__(self, source: Source, home: str) -> None:
        """`home` is the namespace of the keepers."""
        self._source, self._home, self._window = source, home, math.ceil(source.window)
        self._cache: ClusterCache | None = None
        self._starts: dict[str, float] = {}
        """`up_since` of each bound pod, by UID."""
        self._spells: dict[GangKey, _Spell] = {}
        self._read_at = 0
        self._problems: dict[str, str] = {}

    @property
    def valid_until(self) -> float:
        """When what has been told is stale, unless Prometheus is read again."""
        return self._read_at + self._window + _READING_SECONDS

    def update(self, kind: Kind, item: Object) -> None:
        """End a gang's spell at once when it gains a pod, or a container starts again."""
        if not (isinstance(item, PodObject) and item.spec.node_name):
            return
        meta = item.metadata
        if meta.deletion_timestamp or item.status.phase in ("Succeeded", "Failed"):
            return
        old, self._starts[meta.uid] = self._starts.get(meta.uid), up_since(item)
        if self._cache and self._spells and old != self._starts[meta.uid]:
            pod = self._cache.state.of_kind(Pod).get(meta.uid)
            if pod and pod.gang:
                self._end([pod.gang])

    def delete(self, kind: Kind, identity: Identity) -> None:
        self._starts.pop(identity.uid, None)

    async def run(self, cache: ClusterCache) -> None:
        self._cache = cache
        while True:
            while not (cache.is_current and cache.is_loaded):
                if time.time() > self._read_at + self._window:
                    self._forget()
                await asyncio.sleep(0.25)
            try:
                await self._read(cache)
            except Exception as error:
                if not isinstance(error, NoAnswerError):
                    faults.report("read", "the GPUs' metrics", error)
                self._forget()
                metrics.PROMETHEUS_FAILURES.inc()
                self._complain("Prometheus cannot be read, so every GPU counts as busy", error)
            await asyncio.sleep(self._window / _READINGS_PER_WINDOW)

    async def _read(self, cache: ClusterCache) -> None:
        async with connected(self._source) as prometheus:
            now = int(time.time())
            quiet = await dcgm.quiet_at(prometheus, now, self._window)
            self._take_in(dict(self._idle_gangs(cache, quiet, now)), quiet, now)
            metrics.PROMETHEUS_READINGS.inc()
            try:
                await self._look_back(prometheus)
            except NoAnswerError as error:
                metrics.PROMETHEUS_FAILURES.inc()
                self._complain("Prometheus's past cannot be read, so idle times are short", error)
            else:
                if self._problems:
                    log.info("Prometheus can be read again")
                self._problems.clear()
        # All are told again, since the engine forgets a gang's idleness whenever that starts.
        cache.tell(GpusIdle(key, float(spell.since)) for key, spell in self._spells.items())

    def _idle_gangs(
        self, cache: ClusterCache, quiet: dcgm.Quiet, now: int
    ) -> Iterator[tuple[GangKey, Holdings]]:
        gangs: defaultdict[GangKey, list[Pod]] = defaultdict(list)
        named: set[GangKey] = set()
        for pod in cache.state.of_kind(Pod).values():
            if pod.gang and pod.node:
                gangs[pod.gang].append(pod)
                if (pod.namespace, pod.name) in quiet or (
                    pod.devices and keepers_of(pod, self._home)[0] in quiet
                ):
                    named.add(pod.gang)
        nodes = cache.state.of_kind(Node)
        for key in sorted(named):
            if holdings := holdings_of(gangs[key], nodes, self._starts, self._home):
                # A pod that ended during a spell was idle like the others.
                ending = 0.0 if key in self._spells else holdings.last_ending
                is_settled = max(holdings.up_since, ending) <= now - self._window
                if is_settled and holdings.are_idle(quiet):
                    yield key, holdings

    def _take_in(self, idle: dict[GangKey, Holdings], quiet: dcgm.Quiet, now: int) -> None:
        follows_on = 0 <= now - self._read_at <= self._window
        self._end([key for key in self._spells if key not in idle])
        for key, holdings in idle.items():
            if not (follows_on and key in self._spells):
                cards = holdings.quiet_cards(quiet)
                self._spells[key] = _Spell(now - self._window, holdings, cards, not follows_on)
        self._read_at = now

    async def _look_back(self, prometheus: Prometheus) -> None:
        """Find when the spells began that nobody saw begin. The next reading goes on with it."""
        deadline, window = time.monotonic() + _LOOK_BACK_SECONDS, self._window
        while time.monotonic() < deadline and (spells := self._next_to_trace()):
            end = spells[0].since
            start = end - (_WINDOWS_AT_ONCE - 1) * window
            cards = {card for spell in spells for card in spell.cards}
            past = await dcgm.quiet_between(prometheus, start, end, window, cards)
            for spell in spells:
                spell.extend(past, start, window)

    def _next_to_trace(self) -> list[_Spell]:
        """Some of the spells that have been traced least far."""
        untraced = [spell for spell in self._spells.values() if spell.may_be_older]
        latest = max((spell.since for spell in untraced), default=0)
        chosen, cards = [], 0
        for spell in untraced:
            if spell.since == latest and cards < _CARDS_AT_ONCE:
                chosen.append(spell)
                cards += len(spell.cards)
        return chosen

    def _forget(self) -> None:
        """Count every gang as busy, and have the next reading look back."""
        self._end([*self._spells])
        self._read_at = 0

    def _end(self, keys: list[GangKey]) -> None:
        ended = [GpusIdle(key, None) for key in keys if self._spells.pop(key, None)]
        if self._cache:
            self._cache.tell(ended)

    def _complain(self, effect: str, error: Exception) -> None:
        if self._problems.get(effect) != str(error):
            log.warning("%s: %s", effect, error)
        self._problems[effect] = str(error)
