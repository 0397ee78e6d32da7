"""Submit jobs with kubectl, and tell what becomes of them from what their pods show."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.status.conditions import shown_message
from gangline.errors import GanglineError
from gangline.model.quantity import counted

_PATIENCE_SECONDS = 120


class _Pods(msgspec.Struct):
    """A list of Pods."""

    items: list[PodObject]


class News(NamedTuple):
    """One line of the tour."""

    line: str
    waiting: str = ""
    """The job that the line is about, if it says that the job waits."""


ALL_SUBMITTED = News("All are submitted.")


class Kubectl(NamedTuple):
    """Runs kubectl against a sandbox, and returns its output."""

    program: Path
    kubeconfig: Path

    def __call__(self, *arguments: str | Path) -> bytes:
        cache = f"--cache-dir={self.kubeconfig.parent / 'state' / 'kubectl'}"
        command = [self.program, f"--kubeconfig={self.kubeconfig}", cache, *arguments]
        result = subprocess.run(command, capture_output=True)
        if result.returncode:
            raise GanglineError(f"kubectl {arguments[0]} failed: {result.stderr.decode()}")
        return result.stdout


def keep_busy(run: Kubectl, manifests: Path) -> None:
    """Submit the jobs again and again, until the cluster is gone."""
    with suppress(GanglineError):
        while True:
            run("delete", "-f", manifests)
            list(tour(run, manifests))


def tour(run: Kubectl, manifests: Path) -> Iterator[News]:
    """Apply the manifests one by one, and yield a line for each change until all pods succeed."""
    began = time.monotonic()
    told: dict[str, str] = {}
    unsent = sorted(manifests.glob("*.yaml"))
    while (elapsed := time.monotonic() - began) < _PATIENCE_SECONDS:
        is_last = len(unsent) == 1
        if unsent:
            run("apply", "-f", unsent.pop(0))
        time.sleep(0.5)
        pods = msgspec.json.decode(run("get", "--raw", "/api/v1/pods"), type=_Pods).items
        jobs: dict[str, list[PodObject]] = {}
        for pod in pods:
            meta = pod.metadata
            name = meta.labels.get(keys.GANG) or (meta.job.name if meta.job else meta.name)
            jobs.setdefault(name, []).append(pod)
        news = [(name, *_state(name, members)) for name, members in jobs.items()]
        for name, state, line in sorted(news, key=lambda each: each[1] != "finished"):
            if line and told.get(name) != state:
                told[name] = state
                stamped = f"{time.monotonic() - began:5.1f}s  {line}"
                yield News(stamped, name if state == "waiting" else "")
        if is_last:
            yield ALL_SUBMITTED
        if not unsent and all(state == "finished" for _, state, _ in news):
            return
    raise GanglineError(f"the example jobs had not finished after {elapsed:.0f} s")


def _state(name: str, pods: list[PodObject]) -> tuple[str, str]:
    """A word that changes when there is news, and the news."""
    if all(pod.status.phase == "Succeeded" for pod in pods):
        return "finished", f"{name} finished"
    if nodes := [pod.spec.node_name for pod in pods if pod.spec.node_name]:
        size = counted(len(pods), "pod")
        size = size if len(nodes) == len(pods) else f"{len(nodes)} of its {size}"
        return size, f"{name} runs with {size} on {', '.join(sorted(set(nodes)))}"
    return "waiting", shown_message(pods[0])
