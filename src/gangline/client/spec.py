"""What a person asks for, checked before anything is made of it."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from typing import get_args, get_type_hints

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.native.start_conditions import job_names, read_start_conditions
from gangline.errors import ArgumentError, InputError
from gangline.inputs.begin import parse_begin
from gangline.inputs.tolerations import parse_toleration
from gangline.model.facts import MAX_GANG_PODS
from gangline.model.quantity import LAST_MOMENT, parse_milli, parse_span

_LABEL = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_LONGEST_NAME = 52  # Each pod's host name adds its index.
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_LABEL_KEY = re.compile(rf"([-a-z0-9.]{{1,253}}/)?(?=.){_LABEL_VALUE.pattern}", re.ASCII)
_MIG_PROFILE = re.compile(r"([1-7]c\.)?[1-7]g\.[0-9]{1,3}gb([.+-][a-z.]{1,10})?")
_LAST_PORT = 65535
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
    gpu_model: str | Sequence[str] | None = None
    cpu: str | None = None
    memory: str | None = None
    time: str | timedelta | None = None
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
    after: str | Sequence[str] = ()
    """The jobs that must succeed before this one starts."""
    after_any: str | Sequence[str] = ()
    """The jobs that must end, in whatever way."""
    after_failure: str | Sequence[str] = ()
    """The jobs that must fail."""
    begin: str | datetime | timedelta | None = None
    """The earliest start: a date in local time, a time of day, or a delay such as 2h or now+2h."""
    hold: bool = False
    node_selector: Mapping[str, str] = field(default_factory=dict)
    mig: str | None = None
    """A MIG profile, such as 1g.10gb. Then `gpus` counts instances of that."""
    slice: bool = False
    """Whether `gpus` counts time slices of GPUs."""
    ports: Sequence[int] = ()
    """The ports on which its first pod listens."""

    def __post_init__(self) -> None:
        try:
            self._check()
        except InputError as error:
            raise ArgumentError(str(error)) from error

    @property
    def is_share(self) -> bool:
        return bool(self.gpu_memory) or 0 < self.gpus < 1

    @property
    def is_sliced(self) -> bool:
        return bool(self.mig) or self.slice

    @property
    def seconds(self) -> float | None:
        """Its time limit."""
        return None if self.time is None else time_limit("--time", self.time)

    @property
    def models(self) -> str:
        """The GPU models that will do, with commas between them."""
        return _joined(self.gpu_model or "")

    @property
    def prerequisites(self) -> dict[str, str]:
        """The annotations that name the jobs which it waits for."""
        given = (
            (keys.AFTER, "--after", self.after),
            (keys.AFTER_ANY, "--after-any", self.after_any),
            (keys.AFTER_FAILURE, "--after-failure", self.after_failure),
        )
        found = {}
        for key, flag, jobs in given:
            # An unset shell variable must not let the job start at once.
            if not all(each.strip(", ") for each in ([jobs] if isinstance(jobs, str) else jobs)):
                raise InputError(f"{flag} is empty; give the name of a job")
            if jobs:
                found[key] = ",".join(job_names(_joined(jobs), flag))
        return found

    def _check(self) -> None:
        for name, wanted in get_type_hints(JobSpec).items():
            if name not in ("_", "code"):
                _check_type(name, getattr(self, name), wanted)
        for name in ("memory", "gpu_memory"):
            if given := getattr(self, name):
                object.__setattr__(self, name, _as_quantity(given))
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
            time_limit("--time", self.time)
        if self.begin is not None and not 0 <= parse_begin(self.begin, time.time()) <= LAST_MOMENT:
            raise InputError(f"--begin is {self.begin}, which is out of range")
        read_start_conditions(self.prerequisites)
        self._check_placement()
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

    def _check_placement(self) -> None:
        for key, value in self.node_selector.items():
            if not (_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)):
                raise InputError(f"--node-selector is '{key}={value}'; write it like disk=ssd")
        if self.mig is not None and not _MIG_PROFILE.fullmatch(self.mig):
            raise InputError(f"--mig is {self.mig!r}; give a profile like 1g.10gb")
        if self.mig and self.slice:
            raise InputError("give either --mig or --slice")
        if self.is_sliced and (self.is_share or not self.gpus):
            raise InputError(
                "with --mig or --slice, --gpus is a whole number of slices; leave out --gpu-memory"
            )
        for port in self.ports:
            if not 1 <= port <= _LAST_PORT:
                raise InputError(f"--port is {port}; give a number from 1 to {_LAST_PORT}")


def time_limit(what: str, given: str | timedelta) -> float:
    """A time limit, or an addition to one, in seconds."""
    if isinstance(given, timedelta):
        given = f"{max(0, given.total_seconds()):f}s"
    if re.fullmatch("[0-9.]+", given):  # Slurm would read minutes, and we seconds.
        raise InputError(f"{what} is {given}; give it a unit, as in {given}m")
    try:
        seconds = parse_span(given)
    except InputError as error:
        raise InputError(f"{what}: {error}") from error
    if not seconds:
        raise InputError(f"{what} leaves no time; write it like 12h")
    return seconds


def _as_quantity(size: str) -> str:
    """A size such as `64GB` as Kubernetes spells it. Memory is sold and meant in powers of 1024."""
    spelled = re.fullmatch(r"\s*([0-9.]+) ?(?:([KMGT])i?B|([GT])i?)\s*", size, re.IGNORECASE)
    is_valid = size.strip().endswith(("G", "T")) and " " not in size.strip()
    return (
        f"{spelled[1]}{(spelled[2] or spelled[3]).upper()}i" if spelled and not is_valid else size
    )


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


def _joined(words: str | Sequence[str]) -> str:
    return words if isinstance(words, str) else ",".join(words)


def _check_type(name: str, value: object, wanted: type) -> None:
    if timedelta in (choices := get_args(wanted)):  # msgspec takes no union of text and times.
        if not isinstance(value, choices):
            raise InputError(f"{name} has the wrong type: {type(value).__name__}")
        return
    try:
        msgspec.convert(value, wanted)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} has the wrong type: {error}") from error


def _flag(flag: str, parse: Callable[[str], float], text: str) -> float:
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"--{flag}: {error}") from error
