"""How a pod behaves where nothing really runs: on a fake node, or in a simulation."""

import re
from typing import NamedTuple

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Container, PodObject
from gangline.errors import InputError
from gangline.model.quantity import parse_duration

DEFAULT_SECONDS = 5.0

_KWOK_FAIL = "pod-container-running-failed.stage.kwok.x-k8s.io"
_SHELLS = ("sh", "bash", "ash", "dash")
_SLEEP = re.compile(r"(?:exec +)?(?:/\S*/)?sleep +(infinity|inf|[0-9]{1,9}(?:\.[0-9]+)?[smhd]?);?")


class Lifetime(NamedTuple):
    """How long a fake pod runs, and how it exits."""

    seconds: float
    """The run time, which is infinite for a pod that runs until it is deleted."""
    exit_code: int = 0


def lifetime(pod: PodObject) -> Lifetime:
    """The pod's run time and exit code. Raises InputError for an unreadable annotation."""
    meta = pod.metadata
    code = meta.annotations.get(keys.FAKE_EXIT_CODE) or meta.annotations.get(
        f"{_KWOK_FAIL}/exit-code"
    )
    if code is not None and not (re.fullmatch("[0-9]{1,3}", code) and int(code) < 256):
        raise InputError(f"{code!r} is not an exit code; give a number from 0 to 255", value=code)
    if "true" in (meta.annotations.get(keys.FAKE_FAIL), meta.labels.get(_KWOK_FAIL)):
        return Lifetime(0.0, int(code or 1) or 1)
    return Lifetime(_seconds(pod), int(code or 0))


def _seconds(pod: PodObject) -> float:
    if (text := pod.metadata.annotations.get(keys.FAKE_DURATION)) is not None:
        return parse_duration(text)
    sleeps = [seconds for c in pod.spec.containers if (seconds := _sleep_time(c)) is not None]
    if sleeps:
        return max(sleeps)
    return float("inf") if pod.spec.restart_policy == "Always" else DEFAULT_SECONDS


def _sleep_time(container: Container) -> float | None:
    words = (*container.command, *container.args)
    if len(words) == 3 and words[0].rpartition("/")[2] in _SHELLS and words[1] == "-c":
        words = words[2:]
    if not (match := _SLEEP.fullmatch(" ".join(words).strip())):
        return None
    return float("inf") if match[1].startswith("inf") else parse_duration(match[1])
