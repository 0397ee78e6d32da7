"""Asks which pods' cards did no work, in the terms of dcgm-exporter's series."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gangline.dialects.core.store import Name
from gangline.live.idle.prometheus import Prometheus, Series

# The engine of a card that does nothing is still active for a few millionths of the time.
_LEAST_ACTIVITY = 0.0005
_CARD = "UUID, GPU_I_ID"
_HOLDER = "holder_namespace, holder"
# Of these labels, the last that is not empty counts. Unless a scrape honours the exporter's labels,
# `pod` is the exporter's own, and the one that holds the card is `exported_pod`.
_SPELLINGS = {
    "holder": ("pod", "pod_name", "exported_pod"),
    "holder_namespace": ("namespace", "pod_namespace", "exported_namespace"),
}


class Card(NamedTuple):
    """A card, or one MIG instance of it."""

    uuid: str
    instance: str


Quiet = Mapping[Name, Collection[Card]]
"""The pods that no busy card names, each with the cards that do name it."""


async def quiet_at(prometheus: Prometheus, time: int, window: int) -> Quiet:
    """The quiet pods of the `window` seconds before that time."""
    quiet: defaultdict[Name, list[Card]] = defaultdict(list)
    for holder, card in map(_read, await prometheus.at(_query(window), time)):
        quiet[holder].append(card)
    return quiet


async def quiet_between(
    prometheus: Prometheus, start: int, end: int, window: int, cards: Collection[Card]
) -> Mapping[float, Quiet]:
    """The same for these cards alone, for each window that ends from `start` to `end`."""
    uuids = json.dumps("|".join(sorted({re.escape(card.uuid) for card in cards})))
    found: defaultdict[float, defaultdict[Name, list[Card]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for series in await prometheus.between(_query(window, f"UUID=~{uuids}"), start, end, window):
        holder, card = _read(series)
        for time, _ in series.values:
            found[time][holder].append(card)
    return found


def _read(series: Series) -> tuple[Name, Card]:
    label = series.metric.get
    holder = label("holder_namespace", ""), label("holder", "")
    return holder, Card(label("UUID", ""), label("GPU_I_ID", ""))


def _query(window: int, only: str = 'UUID!=""') -> str:
    """PromQL that gives one series for each card of each quiet pod.

    A card is busy if any of its series is, whichever pod that names. An average keeps a burst and
    a NaN, neither of which equals 0. A card must also have a sample in the window before, or its
    first one after a gap would speak for a time that nobody saw.
    """

    def mean(metric: str, offset: str = "", labels: str = only) -> str:
        return f"avg_over_time(DCGM_FI_{metric}{{{labels}}}[{window}s]{offset})"

    def activity(offset: str = "") -> tuple[str, str]:
        # For a MIG instance, GPU_UTIL is missing or always 0.
        used = mean("DEV_GPU_UTIL", offset, f'{only},GPU_I_ID=""')
        return used, f"floor({mean('PROF_GR_ENGINE_ACTIVE', offset)} / {_LEAST_ACTIVITY})"

    # Work on video shows in neither of those.
    video = (f"{mean(metric)} > 0" for metric in ("DEV_ENC_UTIL", "DEV_DEC_UTIL"))
    busy = " or ".join((*(f"{each} != 0" for each in activity()), *video))
    seen, seen_before = " or ".join(activity()), " or ".join(activity(f" offset {window}s"))
    for label, spellings in _SPELLINGS.items():
        for spelling in spellings:
            seen = f'label_replace({seen}, "{label}", "$1", "{spelling}", "(.+)")'
    held = f"count by ({_HOLDER}, {_CARD}) ({seen})"
    working = f"{held} and on ({_CARD}) ({busy})"
    return f"({held} and on ({_CARD}) ({seen_before})) unless on ({_HOLDER}) ({working})"
