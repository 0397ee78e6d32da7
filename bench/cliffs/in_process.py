"""Plays a scene on the reader and the engine, in slices, as `serve` would. Times are CPU time."""

import gc
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from multiprocessing import get_context
from time import process_time

import msgspec

from bench.cliffs.cases import CASES
from bench.cliffs.objects import EPOCH, bystander, kind_of
from bench.cliffs.scene import Outcome, Question
from gangline.dialects.reader.reader import Reader
from gangline.engine import Engine
from gangline.live.process.heap import relax_collector
from gangline.model.decisions import Bind, Evict
from gangline.model.stops import Evicted

_SLICE = 32
_BYSTANDER = "bystander-"


@dataclass
class Timing:
    """One step's figures, in seconds."""

    passes: list[float] = field(default_factory=list)
    """For each change: decoding and reading its objects, and the whole pass."""
    longest_slice: float = 0.0
    longest_wait: float = 0.0
    """Of the bystanders, if there were any."""

    @property
    def total(self):
        return sum(self.passes)


def play(case, scale, *, bystanders=False, around=lambda step: nullcontext()):
    """The timing of each step, by name. Each step runs within the context `around(step)`."""
    relax_collector()
    scene = case.scene(scale)
    loop = _Loop(bystanders)
    loop.settle(scene.existing)
    timings = {}
    for step in scene.steps:
        if not isinstance(step, Question):
            timings[step.name] = loop.take(step, around(step))
        elif not bystanders:
            timings[step.name] = loop.answer(around(step))
    return timings


def play_afresh(case, scale, **options):
    """In a process of its own, so that no play finds the caches that another has filled."""
    with ProcessPoolExecutor(1, get_context("fork"), initializer=gc.freeze) as child:
        return child.submit(_play_by_name, case.name, scale, **options).result()


def _play_by_name(name, scale, **options):
    return play(CASES[name], scale, **options)


def _encoded(objects):
    return [(kind_of(each), msgspec.json.encode(each)) for each in objects]


class _Loop:
    def __init__(self, has_bystanders):
        self._reader, self._engine = Reader({"gangline"}), Engine()
        self._has_bystanders = has_bystanders
        self._second = 3600

    def settle(self, objects):
        self._read(_encoded(objects))
        self._slice()
        while self._engine.unfinished:
            self._slice()
        gc.collect()

    def take(self, step, context):
        timing, counts = Timing(), Counter()
        changes = [(_encoded(change.come), change.go) for change in step.changes]
        with context:
            for come, go in changes:
                self._second += 1
                began = process_time()
                self._read(come)
                self._forget(go)
                self._pass(timing, counts)
                timing.passes.append(process_time() - began)
        outcome = Outcome(counts["bound"], counts["evicted"], len(self._waiting()))
        assert step.expected.allows(outcome), f"{step.name}: {outcome}, not {step.expected}"
        return timing

    def answer(self, context):
        gangs = self._waiting()
        youngest = max(gangs, key=lambda key: key.name)
        with context:
            began = process_time()
            (explanation,) = self._engine.explain([youngest])
            took = process_time() - began
        assert explanation.reason and explanation.position, f"no place in line: {explanation}"
        return Timing([took])

    def _pass(self, timing, counts):
        """A bystander comes just too late for the first slice, and waits from that one's start."""
        began = process_time()
        is_due, is_waiting = self._has_bystanders, False
        while True:
            slice_began = process_time()
            decisions = self._slice()
            ended = process_time()
            timing.longest_slice = max(timing.longest_slice, ended - slice_began)
            for decision in decisions:
                match decision:
                    case Bind(placements=[one]) if one.pod.name.startswith(_BYSTANDER):
                        timing.longest_wait = max(timing.longest_wait, ended - began)
                        is_waiting = False
                    case Bind(placements=placements):
                        counts["bound"] += len(placements)
                    case Evict(stops=stops):
                        counts["evicted"] += sum(len(stop.pods) for stop in stops)
            if is_due:
                self._read(_encoded([bystander(f"{_BYSTANDER}{self._second}", self._second)]))
                is_due, is_waiting = False, True
            elif not self._engine.unfinished:
                break
        assert not is_waiting, "the pass ended, and the bystander was not bound"

    def _slice(self):
        for fact in self._reader.take():
            self._engine.learn(fact)
        return self._engine.decide(EPOCH + self._second, limit=_SLICE)

    def _read(self, encoded):
        for kind, text in encoded:
            self._reader.update(kind, msgspec.json.decode(text, type=kind.fields))

    def _forget(self, objects):
        for each in objects:
            meta = each["metadata"]
            self._reader.delete(kind_of(each), (meta["namespace"], meta["name"]), meta["uid"])

    def _waiting(self):
        reasons = self._engine.reasons()
        return [key for key, reason in reasons.items() if not isinstance(reason, Evicted)]
