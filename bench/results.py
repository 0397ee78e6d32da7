"""A measurement beside its target."""

from typing import NamedTuple

import numpy as np


class Result(NamedTuple):
    work: str
    measured: str
    target: str = ""
    met: bool | None = None

    def __str__(self):
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return f"| {self.work} | {self.measured} | {self.target} | {verdict} |"


def latency(work, seconds, limit_ms):
    """Judged by the 99th percentile."""
    p50, p99 = (1000 * np.percentile(seconds, (50, 99))).tolist()
    measured = f"median {p50:.1f} ms, p99 {p99:.1f} ms ({len(seconds)} samples)"
    return Result(work, measured, f"under {limit_ms} ms", p99 < limit_ms)
