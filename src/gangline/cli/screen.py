"""The overview, drawn in a terminal."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import cycle

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gangline.cli.job_table import expected_of, reason_of, state_of, time_of
from gangline.cli.node_table import SIGNS, legend
from gangline.cli.printing import READING, plain
from gangline.model.decisions import CardState
from gangline.model.quantity import counted
from gangline.views.overview import Overview
from gangline.views.pages.job_lists import Row
from gangline.views.pages.queues import QueueRow

_COLOURS = (
    "dodger_blue2",
    "dark_orange",
    "green3",
    "medium_orchid",
    "red3",
    "dark_cyan",
    "gold3",
    "hot_pink",
)
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_BAR = 24


def screen(
    found: Overview, width: int, height: int, *, coloured: bool, trouble: str = ""
) -> RenderableType:
    """One frame of `top`. Without colour, a used card shows its queue's letter."""
    marks = [
        Text("#" if coloured else letter, colour)
        for _, letter, colour in zip(found.queues, cycle(_LETTERS), cycle(_COLOURS), strict=False)
    ]
    cards = legend(found.cards)
    if found.idle_gpus:
        cards += f"; idle jobs have wasted {found.idle_gpu_hours:,.1f} GPU-hours"
    total = sum(found.cards.values())
    moment = datetime.fromtimestamp(found.now)
    used = sum(found.cards.get(state, 0) for state in (CardState.USED, CardState.IDLE))
    parts: list[RenderableType] = [
        Text(f"{used:,} of {counted(total, 'GPU')} in use at {moment:%H:%M:%S}", "bold"),
        Text(cards, "dim"),
    ]
    if found.foreign:
        parts.append(Text(READING, "yellow"))
    if trouble:
        parts.append(Text(plain(trouble), "yellow"))
    busy = [i for i, q in enumerate(found.queues) if q.used or q.waiting or q.guarantee][
        : height // 5
    ]
    nodes = list(_map(found, marks, width, height // 4))
    left = max(2, height - len(parts) - len(nodes) - len(busy) - 6)
    waiting = found.jobs["waiting"][: max(left // 2, left - len(found.jobs["running"]))]
    rows = [*found.jobs["running"][: left - len(waiting)], *waiting]
    counts = found.counts
    summary = Text(f"{counts['running']:,} running, {counts['waiting']:,} waiting", "dim")
    return Group(
        *parts, "", *nodes, "", _queues(found, busy, marks), "", _jobs(rows, found.now), summary
    )


def _map(found: Overview, marks: list[Text], width: int, height: int) -> Iterator[Text]:
    """The map of GPUs: a sign for each card if there is room, and else one for every few."""

    def sign(card: int | CardState) -> Text:
        return Text(SIGNS[card], "dim") if isinstance(card, CardState) else marks[card]

    label = min(24, max((len(rack.name) for rack in found.racks), default=0))
    lines = []
    for rack in found.racks[: height + 1]:
        across = max(1, (width - label - 1) // (1 + max(len(node.cards) for node in rack.nodes)))
        for first in range(0, len(rack.nodes), across):
            nodes = (
                Text().join(map(sign, node.cards)) for node in rack.nodes[first : first + across]
            )
            name = plain(rack.name)[:label] if first == 0 else ""
            lines.append(Text(" ").join([Text(name.ljust(label), "dim"), *nodes]))
    if len(lines) <= height:
        yield from lines
        return
    cards = [card for rack in found.racks for node in rack.nodes for card in node.cards]
    step = -(-len(cards) // (width * max(1, height - 1)))
    usual = [Counter(cards[i : i + step]).most_common(1)[0][0] for i in range(0, len(cards), step)]
    yield from (Text().join(map(sign, usual[i : i + width])) for i in range(0, len(usual), width))
    yield Text(f"Each sign stands for {counted(step, 'GPU')}.", "dim")


def _queues(found: Overview, shown: list[int], marks: list[Text]) -> Table:
    table = _table("QUEUE", "", ">USED", ">GUARANTEE", ">CAP", ">WAITING")
    most = max((max(q.used, q.guarantee or 0) for q in found.queues), default=0) or 1
    for index in shown:
        queue = found.queues[index]
        amounts = (queue.used, queue.guarantee, queue.cap, queue.waiting)
        name = Text.assemble("  " * queue.depth, marks[index], " ", plain(queue.name))
        table.add_row(
            name,
            _bar(queue, most, marks[index]),
            *("-" if n is None else f"{n:,g}" for n in amounts),
        )
    return table


def _bar(queue: QueueRow, most: float, mark: Text) -> Text:
    """A bar of the queue's usage, with a stroke where its guarantee ends."""
    signs = list(("=" * round(_BAR * queue.used / most)).ljust(_BAR))
    if queue.guarantee:
        signs[max(0, round(_BAR * queue.guarantee / most) - 1)] = "|"
    return Text("".join(signs), mark.style)


def _jobs(rows: list[Row], now: float) -> Table:
    table = _table("JOB", "QUEUE", "STATE", ">GPUS", ">TIME", "EXPECTED", "REASON")
    table.expand = True
    table.columns[-1].ratio = 1
    for row in rows:
        job = row.job
        cells = f"{job.namespace}/{job.name}", job.queue, state_of(job), f"{job.gpus:g}"
        told = time_of(job, now), expected_of(job, now), reason_of(job, now)
        table.add_row(*(Text(plain(cell)) for cell in (*cells, *told)))
    return table


def _table(*titles: str) -> Table:
    """An empty table. A title that begins with > gets a right-aligned column, for numbers."""
    table = Table(box=None, pad_edge=False)
    for title in titles:
        table.add_column(
            title.lstrip(">"), justify="right" if title[:1] == ">" else "left", no_wrap=True
        )
    return table
