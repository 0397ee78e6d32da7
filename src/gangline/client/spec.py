"""What a person asks for, checked before anything is made of it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import get_type_hints

import msgspec

from gangline.errors import ArgumentError, InputError
from gangline.inputs.tolerations import parse_toleration
from gangline.model.facts import MAX_GANG_PODS
from gangline.model.quantity import parse_milli, parse_span

_LABEL = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_LONGEST_NAME = 52  # Each pod's host name adds its index.
_ARRAY_PART = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")


@dataclass(frozen=True)
class JobSpec:
    """A job to submit. Each field is a flag of `gangline run`, and is spelled as there."""

    image: str
    command: Sequence[str] = ()
    _: KW_ONLY
    name: str | None = None
    pods: int = 1
    min_pods: int | None = None
    gpus: float = 1
    """The GPUs of each pod: a whole number, or a part of one GPU."""
    gpu_memory: str | None = None
    gpu_model: str | None = None
    cpu: str | None = None
    memory: str | None = None
    time: str | None = None
    queue: str | None = None
    priority: str | None = None
    preemptible: bool = False
    tolerations: Sequence[str] = ()
    """The taints that its pods tolerate, each as KEY, KEY=VALUE or KEY=VALUE:EFFECT."""
    topology: str | None = None
    prefer_topology: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    volumes: Sequence[str] = ()
    code: str | os.PathLike[str] | None = None
    retries: int = 0
    array: str | None = None

    def __post_init__(self) -> None:
        try:
            self._check()
        except InputError as error:
            raise ArgumentError(str(error)) from error

    @property
    def is_share(self) -> bool:
        return bool(self.gpu_memory) or 0 < self.gpus < 1

    def _check(self) -> None:
        for name, wanted in get_type_hints(JobSpec).items():
            if name not in ("_", "code"):
                _check_type(name, getattr(self, name), wanted)
        if not self.image or re.search(r"\s", self.image):
            raise InputError("give an --image, such as pytorch/pytorch")
        for text in self.secrets:
            if not re.fullmatch("[^:]+(:/.*)?", text):
                raise InputError(f"--secret is {text!r}; write it like NAME or NAME:/path")
        for text in self.volumes:
            if not re.fullmatch("[^:]+:/[^:]*(:ro)?", text):
                raise InputError(
                    f"--volume is {text!r}; write it like CLAIM:/data or CLAIM:/data:ro"
                )
        for text in self.tolerations:
            parse_toleration(text)
        if self.name is not None and not (
            len(self.name) <= _LONGEST_NAME
            and _LABEL.fullmatch(self.name)
            and self.name[0].isalpha()
        ):
            raise InputError(
                f"--name is {self.name!r}; use up to {_LONGEST_NAME} lower-case letters, digits "
                "and dashes, beginning with a letter"
            )
        self._check_size()
        for flag, size in (
            ("cpu", self.cpu),
            ("memory", self.memory),
            ("gpu-memory", self.gpu_memory),
        ):
            least = 1 if flag == "cpu" else 1000 * 2**20
            if size is not None and _flag(flag, parse_milli, size) < least:
                raise InputError(
                    f"--{flag} is {size}; write it like {'4' if least == 1 else '16Gi'}"
                )
        if self.time is not None:
            if re.fullmatch("[0-9.]+", self.time):  # Slurm would read minutes, and we seconds.
                raise InputError(f"--time is {self.time}; give it a unit, as in {self.time}m")
            if not _flag("time", parse_span, self.time):
                raise InputError("--time leaves no time; write it like 12h")
        if not 0 <= self.retries <= 100:
            raise InputError(f"--retries is {self.retries}; give a number from 0 to 100")
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_][-\w.]*", name, re.ASCII):
                raise InputError(f"--env has the name {name!r}; write it like NAME=VALUE")

    def _check_size(self) -> None:
        if not 1 <= self.pods <= MAX_GANG_PODS:
            raise InputError(f"--pods is {self.pods:,}; give a number from 1 to {MAX_GANG_PODS:,}")
        if self.min_pods is not None and not 1 <= self.min_pods <= self.pods:
            raise InputError(f"--min-pods is {self.min_pods}; give a number from 1 to --pods")
        if not 0 <= self.gpus < 10**6 or (self.gpus > 1 and self.gpus % 1):
            raise InputError(f"--gpus is {self.gpus:g}; give a whole number, or a part like 0.25")
        if self.gpu_memory and self.gpus != 1:
            raise InputError("--gpu-memory asks for part of one GPU; leave out --gpus")
        if self.array is not None and parse_array(self.array) and self.pods > 1:
            raise InputError("each task of an --array is one pod; leave out --pods")


def parse_array(text: str) -> tuple[list[int], int]:
    """The tasks' numbers, and how many may run at once."""
    listed, percent, limit = text.partition("%")
    parts = [_ARRAY_PART.fullmatch(part.strip()) for part in listed.split(",")]
    ranges = [range(int(p[1]), int(p[2] or p[1]) + 1, int(p[3] or 1)) for p in parts if p]
    if (
        not all(parts)
        or not all(ranges)
        or (percent and not re.fullmatch("[1-9][0-9]{0,8}", limit))
    ):
        raise InputError(f"--array is {text!r}; write it like 0-49%8, 1-99:2 or 3,5,8")
    if sum(map(len, ranges)) > MAX_GANG_PODS:
        raise InputError(f"--array has over {MAX_GANG_PODS:,} tasks; split it")
    tasks = sorted({task for each in ranges for task in each})
    return tasks, min(int(limit or len(tasks)), len(tasks))


def checked_name(name: str, what: str) -> str:
    if not _LABEL.fullmatch(name):
        raise InputError(f"{what} is {name!r}; use lower-case letters, digits and dashes")
    return name


def _check_type(name: str, value: object, wanted: type) -> None:
    try:
        msgspec.convert(value, wanted)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} has the wrong type: {error}") from error


def _flag(flag: str, parse: Callable[[str], float], text: str) -> float:
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"--{flag}: {error}") from error
