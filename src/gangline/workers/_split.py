"""Which worker gets which GPUs or, with none, how many threads."""

import logging
import math
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gangline.errors import ArgumentError
from gangline.workers._devices import VISIBLE, nvlinks, usable_cpus, visible_gpus

log = logging.getLogger("gangline.workers")

WORKER = "GANGLINE_WORKER"
WORKERS = "GANGLINE_WORKERS"

_MOST_WORKERS = 4096
_THREADS = (
    "BENTOML_NUM_THREAD",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "RAYON_RS_NUM_CPUS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Ratio(NamedTuple):
    """How GPUs are split: `workers` workers share each group of `gpus` GPUs."""

    workers: int = 1
    gpus: int = 1
    needs_gpus: bool = False

    @classmethod
    def of(cls, gpus_per_worker: int | None, workers_per_gpu: float | None) -> "Ratio":
        if gpus_per_worker is not None:
            if workers_per_gpu is not None:
                raise ArgumentError("give GPUs per worker or workers per GPU, not both")
            if gpus_per_worker < 1 or gpus_per_worker % 1:
                raise ArgumentError(
                    f"{gpus_per_worker} GPUs per worker is not a whole number from 1 up"
                )
            return cls(1, int(gpus_per_worker), needs_gpus=True)
        number = 1 if workers_per_gpu is None else workers_per_gpu
        if not 1 / _MOST_WORKERS <= number <= _MOST_WORKERS:
            raise ArgumentError(
                f"{number} workers per GPU is out of range; give a number like 2 or 0.5"
            )
        if not number % 1:
            return cls(int(number))
        if (gpus := round(1 / number)) <= 1:
            raise ArgumentError(
                f"{number} workers per GPU is ambiguous; "
                f"give {math.ceil(number)}, or a part such as 0.5 for 2 GPUs each"
            )
        return cls(1, gpus, needs_gpus=True)


def environments(
    *, gpus_per_worker: int | None = None, workers_per_gpu: float | None = None
) -> list[dict[str, str]]:
    """The variables to set for each worker. By default, each visible GPU gets one worker.

    `workers_per_gpu` may be a part: 0.5 gives each worker 2 GPUs. With no GPU, that many workers
    divide the CPUs. Raises ValueError, also if a worker would get fewer GPUs than it asks for.
    """
    ratio = Ratio.of(gpus_per_worker, workers_per_gpu)
    if (gpus := visible_gpus()) or ratio.needs_gpus:
        return on_gpus(gpus, ratio)
    # A thread count that the user has set wins over ours.
    own = {name: os.environ[name] for name in _THREADS if name in os.environ}
    return [each | own for each in on_cpus(ratio.workers, usable_cpus())]


def on_gpus(gpus: Sequence[str], ratio: Ratio) -> list[dict[str, str]]:
    if len(gpus) < ratio.gpus:
        raise ArgumentError(
            f"each worker needs {ratio.gpus} of the GPUs, and there are {len(gpus)}"
        )
    left = list(gpus)
    groups = []
    links = nvlinks(gpus) if 1 < ratio.gpus < len(gpus) else Counter()
    while len(left) >= ratio.gpus:
        groups.append(_best_linked(left, ratio.gpus, links))
        left = [name for name in left if name not in groups[-1]]
    if left:
        log.warning("GPU %s is idle: each worker takes %d", ", ".join(left), ratio.gpus)
    if ratio.gpus > 1 and any(name.startswith("MIG-") for name in gpus):
        log.warning("CUDA may show a worker only the first of its MIG instances")
    groups.sort(key=lambda group: gpus.index(group[0]))
    # Indices that we chose are the driver's, and by default CUDA counts the fastest card first.
    order = {} if VISIBLE in os.environ else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return _numbered(
        [{VISIBLE: ",".join(g), **order} for g in groups for _ in range(ratio.workers)]
    )


def on_cpus(workers: int, cpus: int) -> list[dict[str, str]]:
    each, more = divmod(cpus, workers)
    threads = (str(max(1, each + 1 if index < more else each)) for index in range(workers))
    return _numbered([{VISIBLE: "-1"} | dict.fromkeys(_THREADS, count) for count in threads])


def _best_linked(gpus: list[str], size: int, links: Counter[tuple[str, str]]) -> list[str]:
    """The `size` GPUs with the most NVLinks between them, found by growing a group from each.

    Among equals the earliest wins, which keeps the order given.
    """

    def grown(first: str) -> list[str]:
        group = [first]
        while len(group) < size:
            others = (name for name in gpus if name not in group)
            group.append(max(others, key=lambda name: sum(links[name, each] for each in group)))
        return sorted(group, key=gpus.index)

    groups = map(grown, gpus if links else gpus[:1])
    return max(groups, key=lambda group: sum(links[a, b] for a in group for b in group))


def _numbered(variables: list[dict[str, str]]) -> list[dict[str, str]]:
    count = str(len(variables))
    return [each | {WORKER: str(index), WORKERS: count} for index, each in enumerate(variables)]
