"""The heap is large, long-lived and nearly free of cycles, so the collector has little to find."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def relax_collector() -> None:
    gc.set_threshold(10_000, 2, 100)


@contextmanager
def growing() -> Iterator[None]:
    """What is made meanwhile is there to stay, and goes to the oldest generation unvisited."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.enable()
