"""A comparison as one HTML file, which needs no script and loads nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from gangline.model.quantity import counted, format_duration
from gangline.sim.compare.compare import Moment, Period

WIDTH, HEIGHT = 860, 200
_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200)
_DAY = 86400


class Tick(NamedTuple):
    """A label on an axis of the chart, and its position along that axis."""

    at: float
    label: str


def report_page(found: Moment | Period, sources: Sequence[Path] = ()) -> str:
    """`sources` are the files that the jobs and nodes came from. With none, a cluster was read."""
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["duration"] = format_duration
    pages.filters["counted"] = counted
    chart = _chart(found) if isinstance(found, Period) else None
    return pages.get_template("report.html").render(
        found=found,
        sources=[each.resolve().name for each in sources],
        chart=chart,
        width=WIDTH,
        height=HEIGHT,
    )


def _chart(found: Period) -> dict[str, object]:
    sides = found.before, found.after
    most = max(1, *(max(side.gpus, *side.allocated) for side in sides))
    seconds = max(1, *(side.seconds for side in sides))
    steps = (*_STEPS, *(_DAY * n * 10**power for power in range(6) for n in (1, 2, 5)))
    step = next(each for each in steps if seconds / each <= 8)
    return {
        "lines": [_line(side.allocated, most) for side in sides],
        "levels": [
            Tick(HEIGHT * (1 - part), f"{most * part:,.4g}") for part in (0, 0.25, 0.5, 0.75, 1)
        ],
        "times": [
            Tick(WIDTH * t / seconds, format_duration(t)) for t in range(0, int(seconds) + 1, step)
        ],
    }


def _line(values: Sequence[float], most: float) -> str:
    across = WIDTH / (len(values) - 1)
    return " ".join(f"{i * across:.1f},{HEIGHT * (1 - v / most):.1f}" for i, v in enumerate(values))
