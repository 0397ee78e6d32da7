"""Splits GPUs between BentoML's workers: those of its runners, and those of its services."""

import math
import os
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from gangline.errors import ArgumentError
from gangline.model.quantity import GPU, parse_milli
from gangline.workers._devices import VISIBLE, usable_cpus, visible_gpus
from gangline.workers._split import Ratio, on_cpus, on_gpus

_Request = Mapping[str, Any] | None

# `pick_gpus` narrows what is visible, and a second call must still pick from all the GPUs.
_first_visible = cache(visible_gpus)


class BentoStrategy:
    """A runner's `scheduling_strategy`. The GPUs that it asks for count among the visible ones."""

    @classmethod
    def get_worker_count(
        cls, runnable_class: Any, resource_request: _Request, workers_per_resource: float
    ) -> int:
        return len(_plan(runnable_class, resource_request, workers_per_resource))

    @classmethod
    def get_worker_env(
        cls,
        runnable_class: Any,
        resource_request: _Request,
        workers_per_resource: float,
        worker_index: int,
    ) -> dict[str, str]:
        return _nth(_plan(runnable_class, resource_request, workers_per_resource), worker_index)


def pick_gpus(
    *,
    gpus_per_worker: int | None = None,
    workers_per_gpu: float | None = None,
    worker: int | None = None,
) -> list[str]:
    """Narrow CUDA_VISIBLE_DEVICES to this worker's GPUs, and return them. Call it before CUDA.

    `worker` counts from 0. By default it is BentoML's, and outside its workers nothing changes.
    """
    ratio = Ratio.of(gpus_per_worker, workers_per_gpu)
    if worker is None:
        bentoml = sys.modules.get("bentoml")
        if not (number := bentoml and bentoml.server_context.worker_index):
            return []
        worker = number - 1
    if not (gpus := _first_visible()) and not ratio.needs_gpus:
        return []
    os.environ.update(_nth(on_gpus(gpus, ratio), worker))
    return os.environ[VISIBLE].split(",")


def _nth(plan: list[dict[str, str]], worker: int) -> dict[str, str]:
    if not 0 <= worker < len(plan):
        raise ArgumentError(f"there is room for workers 0 to {len(plan) - 1}, and this is {worker}")
    return plan[worker]


def _plan(runnable: Any, request: _Request, workers_per_resource: float) -> list[dict[str, str]]:
    ratio = Ratio.of(None, workers_per_resource)
    if GPU in runnable.SUPPORTED_RESOURCES:
        gpus = visible_gpus() if request is None else _requested(request.get(GPU) or 0)
        if gpus or ratio.needs_gpus:
            return on_gpus(gpus, ratio)
    if ratio.needs_gpus:
        raise ArgumentError(
            f"{workers_per_resource} workers per resource needs a runnable for GPUs"
        )
    asked = (request or {}).get("cpu")
    cpus = math.ceil(parse_milli(asked) / 1000) if asked else usable_cpus()
    return on_cpus(ratio.workers * (1 if runnable.SUPPORTS_CPU_MULTI_THREADING else cpus), cpus)


def _requested(asked: int | str | list[int | str]) -> list[str]:
    """The GPUs that a runner asks for, by a count or by a list of positions among the visible."""
    words = asked.split(",") if isinstance(asked, str) and "," in asked else asked
    texts = [str(each).strip() for each in (words if isinstance(words, list) else [words])]
    if not all(text.isdecimal() and len(text) < 5 for text in texts):
        raise ArgumentError(f"{GPU} is {asked!r}; give a count, or a list of indices from 0")
    positions = [*map(int, texts)] if isinstance(words, list) else [*range(int(texts[0]))]
    if not (gpus := visible_gpus()) and VISIBLE not in os.environ:
        return [*map(str, positions)]  # With no driver to ask, the request is all that is known.
    if max(positions, default=-1) >= len(gpus):
        raise ArgumentError(f"{GPU} is {asked!r}, and {len(gpus)} GPUs are visible")
    return [gpus[position] for position in positions]
