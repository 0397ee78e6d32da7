"""Gives blocked gangs further chances to preempt.

Almost any change could make a preemption possible, and finding out is dear. So the gangs are gone
through in rounds, and tries that come to nothing are rationed.
"""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, zip_longest

from gangline.engine.quota.account import Account
from gangline.engine.quota.request import Request
from gangline.engine.work import MILLISECOND
from gangline.model.facts import GangKey

# A search for victims costs in proportion to the cluster, so its rate limit is in nodes.
_NODES_PER_SECOND = 50_000
_NODES_AT_ONCE = 10_000
_LEAST_AT_ONCE = 2

# After a long search that finds nothing, its gang backs off, so as to take a twentieth of the time.
_LONG_SEARCH = 50 * MILLISECOND
_STEPS_PER_SECOND_OF_BACKOFF = 50 * MILLISECOND
_LONGEST_BACKOFF = 30.0


class PreemptionRetries:
    """The blocked gangs that may later preempt, and the rate limit on their searches."""

    def __init__(self) -> None:
        self._blocked: dict[tuple[Account, int], list[Request]] = {}
        """The requests of each queue and priority, the oldest first."""
        self.requests: dict[GangKey, Request] = {}
        """What each gang that waits in line last asked for."""
        self._round: deque[Request] = deque()
        self._least_refused: dict[object, int] = {}
        self._called: set[GangKey] = set()
        self._backoffs: dict[GangKey, float] = {}
        self._is_due = False
        self._retry = math.inf
        self._tries, self._counted_at = math.inf, -math.inf

    @property
    def next_timer(self) -> float:
        if not self.requests:
            return math.inf
        return min(self._retry, self._counted_at + 1 if self._round or self._is_due else math.inf)

    def add(self, request: Request) -> None:
        self.remove(request.key)
        self.requests[request.key] = request
        insort(self._blocked.setdefault(_class_of(request), []), request, key=_age)

    def remove(self, gang: GangKey) -> None:
        self._called.discard(gang)
        if request := self.requests.pop(gang, None):
            line = self._blocked[_class_of(request)]
            del line[bisect_left(line, _age(request), key=_age)]
            if not line:
                del self._blocked[_class_of(request)]

    def schedule_round(self) -> None:
        """Have all the gangs looked at again, since something has changed."""
        self._is_due = True

    def retry_at(self, time: float) -> None:
        self._retry = min(self._retry, time)

    def may_try(self, gang: GangKey) -> bool:
        """Spend a try on this gang. If none is left, the gang gets one in a later round."""
        if gang in self._called:
            self._called.remove(gang)
        elif self._tries >= 1:
            self._tries -= 1
        else:
            self._is_due = True
            return False
        return True

    def back_off(self, gang: GangKey, steps: int, now: float) -> None:
        """Note that a search has taken this many steps, and found nothing."""
        if steps > _LONG_SEARCH:
            self._backoffs = {key: until for key, until in self._backoffs.items() if until > now}
            self._backoffs[gang] = now + min(steps / _STEPS_PER_SECOND_OF_BACKOFF, _LONGEST_BACKOFF)

    def is_backing_off(self, gang: GangKey, now: float) -> bool:
        """Whether the gang must not search yet. If so, it is looked at again when it may."""
        if is_backing_off := now < self._backoffs.get(gang, -math.inf):
            self.retry_at(self._backoffs[gang])
        return is_backing_off

    def refund(self) -> None:
        """Give back the last try, which led to a preemption."""
        self._tries += 1

    def has_work(self, now: float) -> bool:
        """Whether `due` may have anything to say. If not, calling it would change nothing."""
        return bool(self._round or self._is_due or now >= self._retry or now != self._counted_at)

    def due(
        self,
        now: float,
        nodes: int,
        could_preempt: Callable[[Account, int], bool],
        is_worth_a_try: Callable[[Request], bool],
    ) -> Iterator[Request]:
        """The gangs to wake. `could_preempt` judges a queue and a priority, and must be cheap."""
        if now >= self._retry:
            self._is_due, self._retry = True, math.inf
        earned = max(0.0, now - self._counted_at) * _NODES_PER_SECOND / max(nodes, 1)
        most = max(_LEAST_AT_ONCE, _NODES_AT_ONCE / max(nodes, 1))
        self._tries, self._counted_at = min(self._tries + earned, most), now
        while self._tries >= 1 and (self._round or self._begin_round(could_preempt)):
            request = self.requests.get(self._round.popleft().key)
            if (
                not request
                or self.is_backing_off(request.key, now)
                or not self._is_smallest_yet(request)
            ):
                continue
            self._tries -= 1
            if is_worth_a_try(request):
                self._called.add(request.key)
                yield request
            else:
                self._least_refused[_like(request)] = request.scarce_amount

    def _begin_round(self, could_preempt: Callable[[Account, int], bool]) -> bool:
        if self._is_due:
            self._is_due, self._least_refused = False, {}
            classes = [each for each in self._blocked if could_preempt(*each)]
            classes.sort(key=lambda each: (-each[1], each[0].share_key(), each[0]))
            lines = map(self._blocked.__getitem__, classes)
            self._round.extend(filter(None, chain.from_iterable(zip_longest(*lines))))
        return bool(self._round)

    def _is_smallest_yet(self, request: Request) -> bool:
        """Whether no like gang as small has failed in this round. If one has, so would this."""
        if not self._least_refused:
            return True
        return request.scarce_amount < self._least_refused.get(_like(request), math.inf)


def _class_of(request: Request) -> tuple[Account, int]:
    return request.terms.account, request.position.priority


def _like(request: Request) -> object:
    standing = request.is_entitled, request.is_within_guarantee, request.profile.within_guarantee
    return _class_of(request), request.pool, request.terms.grounds, standing


def _age(request: Request) -> tuple[float, GangKey]:
    return request.position.created, request.key
