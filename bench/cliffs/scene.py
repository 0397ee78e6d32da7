"""What a case is made of. Nothing here knows who plays it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple


class Outcome(NamedTuple):
    """What a step decides. An expected count may be a range."""

    bound: int | range = 0
    evicted: int | range = 0
    waiting: int | range = 0
    """The gangs that wait afterwards, victims aside. The other two count pods."""

    def allows(self, actual):
        return all(
            count in wanted if isinstance(wanted, range) else count == wanted
            for wanted, count in zip(self, actual, strict=True)
        )


@dataclass
class Change:
    """The objects that come and go within one second. One that comes again is an edit."""

    come: list = field(default_factory=list)
    go: list = field(default_factory=list)


@dataclass
class Step:
    """Changes that are measured together. Each has a pass of its own."""

    name: str
    changes: list[Change]
    expected: Outcome


@dataclass
class Question:
    """A step that asks why the youngest gang waits. `serve` answers in a child process."""

    name: str


@dataclass
class Scene:
    existing: list
    steps: list[Step | Question]


class Case(NamedTuple):
    build: Callable[[int], Scene]
    base: int
    unit: str

    @property
    def name(self):
        return self.build.__name__

    def size(self, scale):
        return round(self.base * scale)

    def title(self, scale):
        return f"{self.name}, {self.size(scale):,} {self.unit}"

    def scene(self, scale):
        return self.build(self.size(scale))


def case(base, unit):
    """Make a case of a function that builds a scene of any size."""
    return lambda build: Case(build, base, unit)


def at_once(name, objects, **expected):
    return Step(name, [Change(come=list(objects))], Outcome(**expected))


def each_comes(name, objects, **expected):
    return Step(name, [Change(come=[each]) for each in objects], Outcome(**expected))


def each_goes(name, objects, **expected):
    return Step(name, [Change(go=[each]) for each in objects], Outcome(**expected))
