"""What queues count. A meter is a resource, one flavor of it, a GPU model, or running jobs."""

from collections.abc import Mapping
from typing import TypeAlias

from gangline.model.quantity import GPU, counted, format_amount

Charge: TypeAlias = Mapping[str, int]
"""Amounts by meter. GPUs are in thousandths, so that a part of one counts as that."""

NO_CHARGE: Charge = {}
JOBS = "jobs"
MILLI = 1000
REQUESTED_GPUS = f"requests.{GPU}"
"""GPUs as other projects' queues count them: each unit that a pod requests is one, though it be a
slice. The meter `GPU` counts cards."""

_MODEL = f"{GPU}:"
_FLAVORED = f"{GPU}@"


def model_meter(model: str) -> str:
    return _MODEL + model


def model_of(meter: str) -> str | None:
    return meter.removeprefix(_MODEL) if meter.startswith(_MODEL) else None


def flavor_meter(resource: str, flavor: str) -> str:
    return f"{resource}@{flavor}"


def resource_and_flavor(meter: str) -> tuple[str, str]:
    resource, _, flavor = meter.partition("@")
    return resource, flavor


def by_request(bounds: Charge) -> dict[str, int]:
    """The bounds, with the one on GPUs counting requests in place of cards."""
    return {REQUESTED_GPUS if meter == GPU else meter: n for meter, n in bounds.items()}


def counts_gpus(meter: str) -> bool:
    return meter in (GPU, REQUESTED_GPUS) or meter.startswith((_MODEL, _FLAVORED))


def format_gpus(milli: int) -> str:
    return f"{milli / MILLI:,.3f}".rstrip("0").rstrip(".")


def format_meter(meter: str, amount: int) -> str:
    if meter == JOBS:
        return counted(amount, "running job")
    resource, flavor = resource_and_flavor(meter)
    if flavor:
        return f"{format_meter(resource, amount)} ({flavor})"
    if not counts_gpus(meter):
        return format_amount(meter, amount)
    noun = "GPU" if amount == MILLI else "GPUs"
    return " ".join(filter(None, (format_gpus(amount), model_of(meter), noun)))


def format_part(meter: str, part: int, whole: int) -> str:
    """Use against a limit, such as `56 of its 64 GPUs`. Amounts whose units vary keep both."""
    number = format_meter(meter, part)
    if counts_gpus(meter) or meter == JOBS:
        number = number.partition(" ")[0]
    return f"{number} of its {format_meter(meter, whole)}"
