"""Judges the ground of each eviction, from the marks on its victims and from its event.

The checker does not see the moment of a decision, so a ground must hold at some moment shortly
before the mark.
"""

import re
from collections import defaultdict, deque
from typing import NamedTuple

from tests.faults.census import gpus_of

_LOOK_BACK = 10.0
"""Longer than a leader is ever paused between a decision and its marks."""
_BIND_LAG = 2.0
"""How long before its bind a pod may already be charged to its queue."""

_EVENT = re.compile(r"(\S+) .*: it makes room for [^/\s]+/([^,\s]+), which (.*)")
_PHRASES = {
    "has a higher priority": "priority",
    "is within its queue's guarantee": "guarantee",
    "is owed a fair share": "consent",
    "had reserved those nodes": "consent",
}


class Moment(NamedTuple):
    """The jobs at one time, and whether changes just before it were missed."""

    at: float
    jobs: dict
    follows_gap: bool


class Evictions:
    """The evictions seen so far, with the recent past that they are judged by."""

    def __init__(self, guarantees):
        self.grounds = defaultdict(set)
        """The grounds that held, for each victim's job and preemptor's job."""
        self.claims = 0
        """How many events' grounds have been judged."""
        self._guarantees = guarantees
        self._past = deque()
        self._known = {}
        """A pod for each name by which a job may be called: its own, or in a sweep a pod's."""
        self._marks = set()
        self._unjudged = deque()
        self._took_at = {}

    def see(self, pod, now):
        self._known[pod.name] = self._known[pod.job] = pod
        if pod.evicted_for and (pod.uid, pod.evicted_for) not in self._marks:
            self._marks.add((pod.uid, pod.evicted_for))
            self._unjudged.append((now, pod))
            if taker := self._known.get(pod.evicted_for):
                self._took_at.setdefault(taker.job, []).append(now)

    def record(self, moment):
        self._past.append(moment)
        oldest = self._unjudged[0][0] if self._unjudged else moment.at
        while len(self._past) > 1 and self._past[1].at < oldest - _LOOK_BACK:
            self._past.popleft()

    def violations(self, now):
        """Judge the marks whose aftermath has been seen."""
        while self._unjudged and self._unjudged[0][0] + _BIND_LAG <= now:
            at, victim = self._unjudged.popleft()
            taker = self._known.get(victim.evicted_for)
            held = self._held(victim, taker, at) if taker else set()
            if held:
                self.grounds[victim.job, taker.job] |= held
            else:
                yield f"{victim.job} was evicted for {victim.evicted_for} on no ground"

    def false_claims(self, messages):
        """Judge the `Evicted` events, each of which names a ground."""
        for found in filter(None, map(_EVENT.fullmatch, messages)):
            pair = tuple(self._known[n].job if n in self._known else n for n in found.groups()[:2])
            self.claims += pair in self.grounds
            if pair in self.grounds and _PHRASES.get(found[3]) not in self.grounds[pair]:
                yield f"{pair[0]} was wrongly told that {pair[1]} {found[3]}"

    def _held(self, victim, taker, at):
        if victim.preemptible == "false":
            return set()
        first = max((m.at for m in self._past if m.at < at - _LOOK_BACK), default=0)
        before = [each for each in self._past if first <= each.at <= at]
        is_unsure = any(each.follows_gap for each in before)
        own = self._guarantees.get(victim.queue, 0)
        borrowed = not own or is_unsure or any(self._most(victim.queue, m) > own for m in before)
        is_elsewhere = victim.queue != taker.queue
        is_owed = taker.queue in self._guarantees and (
            is_unsure or any(self._is_within(taker, each.jobs) for each in before)
        )
        holds = {
            "priority": taker.priority > victim.priority and (borrowed or not is_elsewhere),
            "guarantee": is_elsewhere and borrowed and is_owed,
            "consent": victim.preemptible == "true" and taker.priority >= victim.priority,
        }
        return {ground for ground, is_held in holds.items() if is_held}

    def _is_within(self, taker, jobs):
        job = jobs.get(taker.job)
        if not job or not (job.waiting or job.running + job.succeeded < taker.minimum):
            return False
        wanted = gpus_of(taker.queue, jobs) + job.lacks * taker.gpus
        return wanted <= self._guarantees[taker.queue]

    def _most(self, queue, moment):
        """The most GPUs that the queue can have been charged, with the room held for its pods."""
        soon = [each for each in self._past if moment.at <= each.at <= moment.at + _BIND_LAG]
        total = 0
        for name, job in moment.jobs.items():
            if job.pod.queue == queue:
                pods = max(each.jobs[name].running for each in soon if name in each.jobs)
                took = self._took_at.get(name, ())
                if pods or any(abs(at - moment.at) < _LOOK_BACK for at in took):
                    pods = max(pods, job.pod.minimum - job.succeeded)
                total += pods * job.pod.gpus
        return total
