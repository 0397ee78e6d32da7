"""`gangline queues`, for the terminal and for scripts."""

from collections.abc import Iterator

from gangline.cli import printing
from gangline.model.accelerators import bound_on_all, guarantee_on_all, unit_of
from gangline.model.decisions import QueueStatus
from gangline.model.quantity import CPU, GPU, format_number
from gangline.model.quota import (
    JOBS,
    MILLI,
    Charge,
    counts_gpus,
    format_gpus,
    model_of,
    resource_and_flavor,
)
from gangline.views import queue_rules

_HEADER = (
    "QUEUE",
    "STATE",
    "WEIGHT",
    "PRIORITY",
    "GUARANTEE",
    "CAP",
    "USED",
    "BORROWED",
    "WAITING",
    "JOBS",
    "QUEUED",
    "SHARE",
    "PAST",
)
_LEGEND = """
SHARE is the part of the cluster that a queue uses now. PAST is its recent average.
Among queues of one priority, the one that has used least for its weight goes first."""


def print_tree(statuses: list[QueueStatus]) -> None:
    print("Amounts are GPUs, unless a row names a model or another resource.")
    depths: dict[str, int] = {}
    rows: list[tuple[object, ...]] = []
    for status in statuses:
        depth = depths[status.name] = depths.get(status.parent, -1) + 1
        rows += _rows(status, "  " * depth)
    printing.print_table(_HEADER, rows)
    print(_LEGEND)
    for status in statuses:
        for sentence in filter(None, (*queue_rules.sentences(status), status.problem)):
            print(printing.plain(f"{status.name}: {sentence}"))


def print_json(statuses: list[QueueStatus], foreign: bool) -> None:
    queues = []
    for status in statuses:
        fields = {name: getattr(status, name) for name in status.__struct_fields__}
        del fields["submitters"], fields["meters"], fields["lendable"], fields["breakage"]
        del fields["declared"], fields["budgets"], fields["reservations"]
        fields = {k: _in_units(v) if isinstance(v, dict) else v for k, v in fields.items()}
        fields["priority"] = _priority(status)
        queues.append(fields | queue_rules.as_json(status, _in_units))
    printing.print_json({"queues": queues, "foreign": foreign})


def _rows(status: QueueStatus, indent: str) -> Iterator[tuple[object, ...]]:
    jobs = (
        f"{status.running_jobs}/{status.cap[JOBS]}" if JOBS in status.cap else status.running_jobs
    )
    state = "Broken" if status.is_broken else status.state
    yield (
        indent + status.name,
        state,
        status.weight,
        _priority(status),
        *(_amount(GPU, bound) if bound is not None else "-" for bound in _gpu_bounds(status)),
        *_use(status, GPU),
        jobs,
        status.waiting_jobs,
        f"{status.share:.0%}",
        f"{status.past_share:.0%}",
    )
    others = filter(unit_of, (*status.used, *status.waiting))
    for meter in sorted({*status.guarantee, *status.cap, *others} - {GPU, JOBS}):
        yield (f"{indent}  ({model_of(meter) or meter})", "", "", "", *_amounts(status, meter))


def _priority(status: QueueStatus) -> int:
    return status.declared.priority if status.declared else 0


def _gpu_bounds(status: QueueStatus) -> tuple[int | None, int | None]:
    """The guarantee and the cap on NVIDIA's GPUs, added up over flavors or models."""
    guarantee, cap = (
        {meter: amount for meter, amount in bounds.items() if counts_gpus(meter)}
        for bounds in (status.guarantee, status.cap)
    )
    return guarantee_on_all(guarantee), bound_on_all(cap, {})


def _amounts(status: QueueStatus, meter: str) -> Iterator[str]:
    """A meter's cells under GUARANTEE, CAP, USED, BORROWED and WAITING."""
    for bound in (status.guarantee, status.cap):
        yield _amount(meter, bound[meter]) if meter in bound else "-"
    yield from _use(status, meter)


def _use(status: QueueStatus, meter: str) -> Iterator[str]:
    yield _amount(meter, status.used.get(meter, 0))
    yield _amount(meter, status.borrowed.get(meter, 0))
    yield (
        ""
        if model_of(meter) or resource_and_flavor(meter)[1]
        else _amount(meter, status.waiting.get(meter, 0))
    )


def _amount(meter: str, amount: int) -> str:
    """An amount without the name of its resource, which the row gives."""
    resource, _ = resource_and_flavor(meter)
    if counts_gpus(meter) or resource == CPU:
        return format_gpus(amount)
    return format_number(resource, amount)


def _in_units(charge: Charge) -> dict[str, float]:
    """The amounts in GPUs, cores and bytes, in place of the engine's thousandths."""
    in_milli = {m for m in charge if counts_gpus(m) or resource_and_flavor(m)[0] == CPU}
    return {meter: n / MILLI if meter in in_milli else n for meter, n in charge.items()}
