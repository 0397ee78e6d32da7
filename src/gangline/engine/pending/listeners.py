"""The sleeping gangs that listen for events, with like gangs in one line.

If the first of some like gangs is refused, so would the others be. So an event wakes only the
first, and each next one only if the one before it does not come back.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gangline.engine.quota.fair_share import QueuePosition
from gangline.model.facts import GangKey

_Event = TypeVar("_Event", bound=Hashable)


@dataclass(slots=True, eq=False)
class _Line(Generic[_Event]):
    """Gangs that ask for the same on the same terms, and listen for the same events."""

    key: tuple[Hashable, frozenset[_Event]]
    positions: list[QueuePosition] = field(default_factory=list)
    has_news: bool = False
    """Whether an event has come since the first gang was refused."""


class Listeners(Generic[_Event]):
    """Each event's listeners. Methods return the positions that have become worth a turn."""

    def __init__(self) -> None:
        self._by_event: dict[_Event, dict[_Line[_Event], None]] = {}
        self._by_key: dict[Hashable, _Line[_Event]] = {}
        self._by_gang: dict[GangKey, _Line[_Event]] = {}

    def __contains__(self, event: _Event) -> bool:
        return event in self._by_event

    def __bool__(self) -> bool:
        return bool(self._by_event)

    def among(self, events: Iterable[_Event]) -> list[_Event]:
        """Those of the events that some gang listens for."""
        return list(filter(self._by_event.__contains__, events))

    def add(self, position: QueuePosition, events: Iterable[_Event], name: Hashable) -> None:
        """Add a gang that has just been refused. With no `name` of a line, it stands alone."""
        key = name or position.gang, frozenset(events)
        if not (line := self._by_key.get(key)):
            line = self._by_key[key] = _Line(key)
            for event in key[1]:
                self._by_event.setdefault(event, {})[line] = None
        index = bisect_left(line.positions, position)
        line.positions.insert(index, position)
        line.has_news &= index > 0
        self._by_gang[position.gang] = line

    def remove(self, position: QueuePosition) -> list[QueuePosition]:
        line = self._by_gang.pop(position.gang)
        index = bisect_left(line.positions, position)
        del line.positions[index]
        if not line.positions:
            del self._by_key[line.key]
            for event in line.key[1]:
                del self._by_event[event][line]
                if not self._by_event[event]:
                    del self._by_event[event]
        return line.positions[:1] if line.has_news and index == 0 else []

    def announce(self, event: _Event) -> list[QueuePosition]:
        lines = [line for line in self._by_event.get(event, ()) if not line.has_news]
        for line in lines:
            line.has_news = True
        return [line.positions[0] for line in lines]

    def has_news(self, gang: GangKey) -> bool:
        return gang in self._by_gang and self._by_gang[gang].has_news
