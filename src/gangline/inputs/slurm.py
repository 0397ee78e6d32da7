"""Times, sizes and GPUs as Slurm writes them, in batch scripts and in `sacct`'s output."""

import re
from typing import NamedTuple

from gangline.errors import InputError
from gangline.model.quantity import MIB

_NO_LIMIT = ("unlimited", "infinite", "partition_limit", "invalid", "none", "-1")
_TIME = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,7}(?::[0-9]{1,4}){0,2})")
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([KMGTP])(?:i?B)?)?", re.IGNORECASE)
_GPUS = re.compile(r"(?:([A-Za-z0-9][-\w.+]*?)(?:[:=]|$))??([0-9]{1,6})?")


class Gpus(NamedTuple):
    """A number of GPUs, and their type if one is named."""

    number: int
    type: str = ""


def parse_time(text: str) -> int:
    """Slurm's `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, as seconds."""
    if not (found := _TIME.fullmatch(text)):
        raise InputError(f"{text!r} is not a time as Slurm writes it, such as 90 or 1-12:00:00")
    parts = [*map(int, found[2].split(":"))]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return 86400 * int(found[1] or 0) + sum(n * unit for n, unit in zip(parts, units, strict=False))


def parse_limit(text: str) -> int | None:
    """A time limit in seconds, or None if the job has none of its own."""
    return None if text.lower() in _NO_LIMIT else parse_time(text) or None


def parse_size(text: str) -> int:
    """Memory in bytes. Slurm's units are powers of 1024, and a bare number is in MiB."""
    if not (found := _SIZE.fullmatch(text)):
        raise InputError(f"{text!r} is not a size as Slurm writes it, such as 4000M or 64G")
    unit = 1024 ** ("KMGTP".index(found[2].upper()) + 1) if found[2] else MIB
    return round(float(found[1]) * unit)


def parse_gpus(text: str) -> Gpus:
    """`2`, `a100:2` or `a100`. With no number, Slurm means one GPU."""
    if not (found := _GPUS.fullmatch(text)):
        raise InputError(f"{text!r} is not a number of GPUs; write it like 2 or a100:2")
    return Gpus(int(found[2] or 1), found[1] or "")


def mig_profile(gpu_type: str) -> str:
    """The MIG profile in a type such as `a100_1g.10gb`, or nothing."""
    found = re.search(r"[1-7]g\.[0-9]+gb$", gpu_type.lower())
    return found[0] if found else ""


def gpus_in_gres(text: str) -> list[Gpus]:
    """The GPUs in a list of generic resources, such as `gpu:a100:2,nvme:1`."""
    found = (re.fullmatch("(?:gres[/:])?gpu(?:[:=](.*))?", each) for each in text.split(","))
    return [parse_gpus(each[1] or "") for each in found if each]
