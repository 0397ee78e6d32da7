"""The GPUs and CPUs that this process may use."""

import math
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gangline.errors import ArgumentError, GanglineError

VISIBLE = "CUDA_VISIBLE_DEVICES"

_ADVICE = f"mend the driver, or set {VISIBLE}, to nothing for the CPUs"
_NONE = ("", "none", "void", "nodevfiles")
_DEVICE = re.compile(r"[0-9]{1,6}|(GPU|MIG)-[-/0-9A-Za-z]+")
_CPU_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, named as in CUDA_VISIBLE_DEVICES."""
    if VISIBLE not in os.environ:
        return _installed()
    found: list[str] = []
    for name in map(str.strip, os.environ[VISIBLE].split(",")):
        if name.lower() in _NONE or re.fullmatch("-[0-9]+", name):
            break  # CUDA, too, sees only what comes before this.
        if not _DEVICE.fullmatch(name):
            raise ArgumentError(f"{VISIBLE} has {name!r}; give indices or UUIDs, joined by commas")
        if (name := str(int(name)) if name.isdecimal() else name) in found:
            raise ArgumentError(f"{VISIBLE} has {name} twice; name each GPU once")
        found.append(name)
    highest = max((int(name) for name in found if name.isdecimal()), default=-1)
    installed: list[str] = []
    with suppress(GanglineError):  # The variable is enough to go by, and this only checks it.
        installed = _installed() if highest >= 0 else []
    if installed and highest >= len(installed):
        raise ArgumentError(f"{VISIBLE} has {highest}, and the last GPU is {len(installed) - 1}")
    return found


def nvlinks(gpus: Sequence[str]) -> Counter[tuple[str, str]]:
    """The direct links from each GPU to each other. Behind a switch there are none."""
    links: Counter[tuple[str, str]] = Counter()
    with _nvml() as nvml:
        if not nvml or any(name.startswith("MIG-") for name in gpus):
            return links
        handles = {
            name: nvml.nvmlDeviceGetHandleByIndex(int(name))
            if name.isdecimal()
            else nvml.nvmlDeviceGetHandleByUUID(name)
            for name in gpus
        }
        by_bus = {nvml.nvmlDeviceGetPciInfo(each).busId: name for name, each in handles.items()}
        for name, handle in handles.items():
            for link in range(nvml.NVML_NVLINK_MAX_LINKS):
                with suppress(nvml.NVMLError):
                    if nvml.nvmlDeviceGetNvLinkState(handle, link):
                        bus = nvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link).busId
                        links[name, by_bus.get(bus, "")] += 1
    return links


def usable_cpus() -> int:
    """The CPUs that this process's affinity and cgroup quota allow, not all the machine's."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for files in _CPU_QUOTAS:
        with suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            cpus = min(cpus, math.ceil(quota / period)) if quota > 0 else cpus
    return cpus


def _installed() -> list[str]:
    """The GPUs that the driver lists. A card that is cut into MIG instances gives those instead."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise GanglineError(f"nvidia-smi does not answer; {_ADVICE}") from None
    except OSError:
        with _nvml() as nvml:
            return [str(index) for index in range(nvml.nvmlDeviceGetCount() if nvml else 0)]
        return []
    said = " ".join(f"{listing.stdout} {listing.stderr}".split())
    if listing.returncode and said != "No devices were found":
        raise GanglineError(f"nvidia-smi failed: {said or listing.returncode}; {_ADVICE}")
    found: list[str] = []
    for index, card in enumerate(re.split(r"^GPU [0-9]+:", listing.stdout, flags=re.M)[1:]):
        found += re.findall(r"UUID: (MIG-[^)\s]+)", card) or [str(index)]
    return found


@contextmanager
def _nvml() -> Iterator[Any]:
    """Yields pynvml, or None without the library or a driver. An NVML error ends the block."""
    try:
        import pynvml
    except ImportError:
        yield None
        return
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield None
        return
    try:
        with suppress(pynvml.NVMLError):
            yield pynvml
    finally:
        pynvml.nvmlShutdown()
