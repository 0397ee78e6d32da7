"""Kubernetes quantities and Go-style durations, to and from text."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

from gangline.errors import InputError

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
GPU = "nvidia.com/gpu"

MIB = 2**20
# The prefix of a resource that counts one CSI driver's volumes on a node. No queue pays for it.
ATTACHMENTS = "attachable-volumes-csi-"

# Far above any machine, and low enough that sums and scores stay inside int64.
MAX_AMOUNT = 2**50
MAX_SECONDS = 10**10
# Dates end with the year 9999, and limits that add up, as in an estimate, can pass that.
LAST_MOMENT = 2.5e11

_NUMBER = r"(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
_QUANTITY = re.compile(rf"\+?({_NUMBER})(?:[eE]([+-]?[0-9]{{1,3}})|([KMGTPE]i|[numkMGTPE])?)")
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {
    letter: Fraction(1000) ** power
    for power, letter in enumerate(["n", "u", "m", None, "k", "M", "G", "T", "P", "E"], -3)
}
_ACCELERATOR = re.compile(
    r"gpu|/mig-|(tpu|npu)(?!t\b)|mlu|dcu|xpu|neuron|gaudi|ascend|^amd\.com/[sdtqc]px_nps"
)
_named_accelerators: set[str] = set()
_OF_SHARES = re.compile(r"/(?:v?gpu-(?:number|memory|cores)|gpumem|gpucores)(?:-percentage)?$")
_LONGEST_DURATION = 200
_SECONDS = {"d": 86400, "h": 3600, "ms": 0.001, "m": 60, "s": 1}
_DURATION_PART = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")


@lru_cache(maxsize=4096)
def parse_milli(quantity: str | float) -> int:
    """Read a quantity in thousandths, rounded up, as the API server stores it."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise InputError(
            f"{quantity!r} is not a quantity; write it like 4, 500m or 16Gi", value=quantity
        )
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else _BINARY.get(suffix) or _DECIMAL[suffix]
    return min(math.ceil(Fraction(number) * scale * 1000), 1000 * MAX_AMOUNT)


def to_amount(resource: str, milli: int) -> int:
    """Convert thousandths to the engine's unit: millicores for CPU, whole units for the rest."""
    return min(milli if resource == CPU else -(-milli // 1000), MAX_AMOUNT)


def parse_amount(resource: str, quantity: str | float) -> int:
    return to_amount(resource, parse_milli(quantity))


def bounded_deadline(seconds: int | None) -> float:
    """A Kubernetes deadline in seconds. One that is unset or centuries away is none at all."""
    return seconds if seconds and 0 < seconds <= MAX_SECONDS else math.inf


def parse_duration(text: str) -> float:
    """Read `90s`, `1h30m` or a bare number as seconds."""
    text = text.strip()
    if len(text) > _LONGEST_DURATION:
        raise InputError(f"{text!r} is not a duration; write it like 90s, 2h or 1h30m", value=text)
    if re.fullmatch(rf"{_NUMBER}([eE][+-]?[0-9]{{1,2}})?", text):
        seconds = float(text)
    elif text and not _DURATION_PART.sub("", text):
        seconds = sum(float(n) * _SECONDS[unit] for n, unit in _DURATION_PART.findall(text))
    else:
        raise InputError(f"{text!r} is not a duration; write it like 90s, 2h or 1h30m", value=text)
    if seconds > MAX_SECONDS:
        raise InputError(f"{text!r} is over 300 years; a bare number means seconds", value=text)
    return seconds


def parse_span(text: str) -> float:
    """Read a duration as seconds, also in the form of Slurm and spreadsheets: `1-12:00:00`."""
    clock = re.fullmatch(
        r"(?:([0-9]{1,4})(?:-| days?,? ))?([0-9]{1,6}):([0-5]?[0-9])(:[0-5][0-9](?:\.[0-9]+)?)?",
        text,
    )
    if not clock:
        return parse_duration(text.replace(" ", "") if re.search("[0-9] *[dhms]", text) else text)
    if not clock[4]:
        raise InputError(f"{text!r} could be hours or minutes; write it like 1:30:00 or 1h30m")
    return parse_duration(f"{clock[1] or 0}d{clock[2]}h{clock[3]}m{clock[4][1:]}s")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    """Whether an extended resource is a GPU, a part of one, or another vendor's like of it."""
    is_known = "/" in resource and bool(_ACCELERATOR.search(resource.lower()))
    return is_known or is_named_accelerator(resource)


def is_named_accelerator(resource: str) -> bool:
    return resource in _named_accelerators


def name_accelerators(resources: Iterable[str]) -> None:
    """Count these resources as accelerators too, in all of this process.

    Call it before any node or pod is read, since what follows from a resource's name is cached.
    """
    _named_accelerators.update(resources)
    is_accelerator.cache_clear()


def measures_shares(resource: str) -> bool:
    """Whether pods ask for parts of GPUs in this resource, which no node need offer."""
    return bool(_OF_SHARES.search(resource))


def format_amount(resource: str, amount: int) -> str:
    if amount >= MAX_AMOUNT:
        return f"more {resource} than any machine has"
    if resource == GPU:
        return counted(amount, "GPU")
    if resource.startswith(ATTACHMENTS):
        return counted(amount, "volume")
    if resource == CPU:
        return f"{amount}m CPU" if amount % 1000 else counted(amount // 1000, "CPU")
    return f"{format_number(resource, amount)} {resource}"


def format_number(resource: str, amount: int) -> str:
    """An amount without the resource's name. Bytes are given in the largest unit that fits."""
    if resource in (MEMORY, "ephemeral-storage") or resource.startswith("hugepages-"):
        for suffix, scale in reversed(_BINARY.items()):
            if amount >= scale:
                return f"{amount / scale:.4g}{suffix}"
    return f"{amount:,}"


def format_duration(seconds: float) -> str:
    """A duration in its two largest units, such as `3h20m`."""
    whole = round(seconds)
    for large, small in ("dh", "hm", "ms"):
        if whole >= _SECONDS[large]:
            head, rest = divmod(whole, int(_SECONDS[large]))
            tail = rest // int(_SECONDS[small])
            return f"{head}{large}{tail}{small}" if tail else f"{head}{large}"
    return f"{whole}s"


def exact_duration(seconds: float) -> str:
    """A duration to the second, such as `3h20m5s`, which `parse_duration` reads back."""
    left, parts = math.ceil(seconds), []
    for unit in "dhms":
        count, left = divmod(left, int(_SECONDS[unit]))
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts) or "0s"
