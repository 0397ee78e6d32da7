"""Watches pods on the API server, and judges each state. It imports none of Gangline."""

import json
import math
import threading
import time
import urllib.request
from collections import Counter, defaultdict
from contextlib import suppress
from http.client import HTTPException
from typing import NamedTuple

from tests.faults import census
from tests.faults.evictions import Evictions, Moment
from tests.faults.guarantees import entitled

# The API server drops an event after an hour, which a long run outlasts.
_EVENTS_EVERY = 120


class Setting(NamedTuple):
    """The cluster and its queues, as the test made them. Caps and guarantees are in GPUs."""

    nodes: tuple
    node: dict
    """What each node has."""
    caps: dict
    guarantees: dict
    reclaiming: tuple
    """The queues that may evict for their guarantee."""


class Checker:
    """Collects violations. `patience` is how long a gang may be partial, or be owed room."""

    def __init__(self, server, tls, setting, patience):
        self.violations, self.events = [], 0
        self.longest = Counter()
        """The longest time that any job was `partial`, and that any was `owed` room."""
        self.evictions = Evictions(setting.guarantees)
        self._server, self._tls = server, tls
        self._setting, self._patience = setting, patience
        self._pods = {}
        """The pods that have not finished."""
        self._succeeded = defaultdict(set)
        self._since = {"partial": {}, "owed": {}}
        self._told, self._told_at = set(), time.monotonic()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        assert self._thread.is_alive()
        self._stopping.set()
        self._thread.join()
        self._read_events()
        self.finish(self._told)

    def see(self, pods, now, *, follows_gap=False):
        self._pods = {}
        for pod in pods:
            self._learn(pod, now)
        self._judge(now, follows_gap)

    def finish(self, messages):
        """Judge the last evictions, and the messages of all `Evicted` events."""
        self._complain(*self.evictions.violations(math.inf))
        self._complain(*self.evictions.false_claims(messages))

    def _run(self):
        while not self._stopping.wait(0.1):
            with suppress(OSError, HTTPException, json.JSONDecodeError):
                listing = json.load(self._open("pods"))
                self.see(listing["items"], time.monotonic(), follows_gap=True)
                self._follow(listing["metadata"]["resourceVersion"])

    def _follow(self, version):
        while not self._stopping.is_set():
            for event in map(
                json.loads, self._open(f"pods?watch=1&timeoutSeconds=2&resourceVersion={version}")
            ):
                if event["type"] == "ERROR":
                    return
                meta, now = event["object"]["metadata"], time.monotonic()
                version = meta["resourceVersion"]
                self._learn(event["object"], now)
                if event["type"] == "DELETED":
                    self._pods.pop(meta["uid"], None)
                self.events += 1
                self._judge(now)
            self._judge(time.monotonic())
            if time.monotonic() > self._told_at + _EVENTS_EVERY:
                self._read_events()

    def _read_events(self):
        listing = json.load(self._open("events?fieldSelector=reason=Evicted"))
        self._told.update(each["message"] for each in listing["items"])
        self._told_at = time.monotonic()

    def _open(self, path):
        url = f"{self._server}/api/v1/namespaces/default/{path}"
        return urllib.request.urlopen(url, context=self._tls, timeout=10)

    def _learn(self, item, now):
        pod = census.read(item)
        self._pods[pod.uid] = pod
        self.evictions.see(pod, now)
        if pod.is_finished:
            del self._pods[pod.uid]
        if pod.phase == "Succeeded":
            self._succeeded[pod.job].add(pod.uid)
        if item["status"].get("reason", "").startswith(("OutOf", "Unexpected")):
            self._complain(f"the kubelet of {pod.node} had no room for {pod.name}")

    def _judge(self, now, follows_gap=False):
        bound = [pod for pod in self._pods.values() if pod.node]
        jobs = census.jobs_of(self._pods.values(), self._succeeded)
        self._complain(*self._overbooked(bound, jobs))
        partial = (
            name
            for name, job in jobs.items()
            if job.running and job.running + job.succeeded < job.pod.minimum
        )
        self._time("partial", partial, now, "has stayed partial")
        self._time("owed", entitled(jobs, bound, self._setting), now, "is denied its guarantee")
        self.evictions.record(Moment(now, jobs, follows_gap))
        self._complain(*self.evictions.violations(now))

    def _overbooked(self, bound, jobs):
        for node, used in census.used_on_nodes(bound).items():
            over = (name for name, most in self._setting.node.items() if used[name] > most)
            yield from (f"{node} is overbooked in {name}" for name in over)
        cards = Counter()
        for pod in bound:
            cards[pod.node, pod.card] += pod.part
        yield from (f"the card {card} is overbooked" for card, parts in cards.items() if parts > 1)
        for queue, cap in self._setting.caps.items():
            if census.gpus_of(queue, jobs) > cap:
                yield f"queue {queue} is over its cap"

    def _time(self, state, jobs, now, complaint):
        """Complain of each job that has been in the state, with no break, for too long."""
        self._since[state] = {job: self._since[state].get(job, now) for job in jobs}
        for job, since in self._since[state].items():
            self.longest[state] = max(self.longest[state], now - since)
            if now - since > self._patience:
                self._complain(f"{job} {complaint}")

    def _complain(self, *violations):
        for violation in violations:
            if violation not in self.violations:
                self.violations.append(violation)
