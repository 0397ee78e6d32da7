"""Now and then, checks the watches against a fresh listing, and the engine against the watches."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from gangline.engine import Engine
from gangline.errors import GanglineError
from gangline.live.process import metrics
from gangline.live.process.fork import in_child
from gangline.live.watch.cache import ClusterCache
from gangline.model.facts import Pod

log = logging.getLogger(__name__)

_NAMED = 5


class StartOver(Exception):
    """The process cannot trust its own state, and must restart and read the cluster again."""


async def keep_auditing(
    cache: ClusterCache, engine: Engine, seconds: float, is_deciding: Callable[[], bool]
) -> None:
    while True:
        await asyncio.sleep(seconds)
        with suppress(GanglineError):  # If an audit fails, the next will find the same drift.
            kinds = list(cache.watches)
            for kind, drift in zip(
                kinds,
                await asyncio.gather(*(cache.watches[k].audit() for k in kinds)),
                strict=True,
            ):
                _report(kind.plural, [f"{name} was out of date" for name in drift])
            if is_deciding() and _report("books", await in_child(lambda: _audit(cache, engine))):
                raise StartOver("the engine's books have drifted")
            metrics.RECOUNTS.inc()


def _audit(cache: ClusterCache, engine: Engine) -> list[str]:
    return engine.audit(cache.state.of_kind(Pod).values())


def _report(what: str, findings: list[str]) -> bool:
    """Log and count the findings. Returns whether there were any."""
    if findings:
        metrics.DRIFT.labels(what).inc(len(findings))
        log.warning("drift in %s, which is being repaired: %s", what, "; ".join(findings[:_NAMED]))
    return bool(findings)
