"""Tunes the garbage collector for a heap that is large, long-lived and nearly free of cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def relax_collector() -> None:
    gc.set_threshold(10_000, 2, 100)


@contextmanager
def growing() -> Iterator[None]:
    """Pause the collector while lasting objects are made, then file them as old, unvisited."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.enable()
