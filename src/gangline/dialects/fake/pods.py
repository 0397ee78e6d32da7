"""How a pod behaves where nothing really runs: on a fake node, or in a simulation."""

import math
import re
from typing import NamedTuple

from gangline.dialects.core import keys
from gangline.dialects.core.pod_objects import Container, PodObject, PodSpec
from gangline.dialects.fake.commands import SHELLS, Run, implied_run
from gangline.errors import InputError
from gangline.model.quantity import parse_duration

DEFAULT_SECONDS = 5.0

_KWOK_FAIL = "pod-container-running-failed.stage.kwok.x-k8s.io"
_TOKEN_VOLUME = "kube-api-access-"
_SLEEP = re.compile(r"(?:exec +)?(?:/\S*/)?sleep +(infinity|inf|[0-9]{1,9}(?:\.[0-9]+)?[smhd]?);?")


class Lifetime(NamedTuple):
    """How long a fake pod runs, and how it exits."""

    seconds: float
    """The run time, which is infinite for a pod that runs until it is deleted."""
    exit_code: int = 0


def lifetime(pod: PodObject) -> Lifetime:
    """The pod's run time and exit code. Raises InputError for an unreadable annotation."""
    return annotated_lifetime(pod) or Lifetime(_seconds(pod))


def annotated_lifetime(pod: PodObject) -> Lifetime | None:
    """The lifetime, if annotations have a say in it. They outrank commands and restart policies."""
    meta = pod.metadata
    code = meta.annotations.get(keys.FAKE_EXIT_CODE) or meta.annotations.get(
        f"{_KWOK_FAIL}/exit-code"
    )
    if code is not None and not (re.fullmatch("[0-9]{1,3}", code) and int(code) < 256):
        raise InputError(f"{code!r} is not an exit code; give a number from 0 to 255", value=code)
    if "true" in (meta.annotations.get(keys.FAKE_FAIL), meta.labels.get(_KWOK_FAIL)):
        return Lifetime(0.0, int(code or 1) or 1)
    if (text := meta.annotations.get(keys.FAKE_DURATION)) is not None:
        return Lifetime(parse_duration(text), int(code or 0))
    return None if code is None else Lifetime(_seconds(pod), int(code))


def run_of(container: Container, spec: PodSpec) -> Run | None:
    """The run that the container's command implies, if it implies one."""
    if (seconds := _sleep_time(container)) is not None:
        return Run(seconds)
    has_files = any(not each.name.startswith(_TOKEN_VOLUME) for each in spec.volumes)
    return implied_run(container.image, (*container.command, *container.args), has_files=has_files)


def _seconds(pod: PodObject) -> float:
    """The time of the pod's work. A server in a job counts as an unknown program, which ends."""
    spec = pod.spec
    sleeps = [seconds for c in spec.containers if (seconds := _sleep_time(c)) is not None]
    if spec.restart_policy == "Always":
        return max(sleeps, default=math.inf)
    runs = [run_of(each, spec) for each in spec.containers]
    ends = [run.seconds for run in runs if run and run.seconds < math.inf]
    if sleeps or (ends and len(ends) == len(runs)):
        return max(sleeps + ends)
    return max([DEFAULT_SECONDS, *ends])


def _sleep_time(container: Container) -> float | None:
    words = (*container.command, *container.args)
    if len(words) == 3 and words[0].rpartition("/")[2] in SHELLS and words[1] == "-c":
        words = words[2:]
    if not (match := _SLEEP.fullmatch(" ".join(words).strip())):
        return None
    return float("inf") if match[1].startswith("inf") else parse_duration(match[1])
