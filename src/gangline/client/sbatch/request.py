"""A script's options as flags of `gangline run`."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gangline.client.sbatch.options import IGNORED, REFUSED, names_in
from gangline.client.sbatch.script import Script
from gangline.client.sbatch.sizes import Size
from gangline.client.sbatch.starts import DEPENDENCIES, as_begin, parse_dependency
from gangline.client.spec import parse_array
from gangline.errors import InputError
from gangline.inputs.slurm import mig_profile, parse_limit
from gangline.model.quantity import MIB

_GPU_MODEL = re.compile(r"(?:[abhlptv]|g[bh]|mi)[0-9]{1,4}[a-z]?(?:[-_]\w+)*", re.IGNORECASE)
# With room for the random end that a name gets if it is taken.
_LONGEST_NAME = 46


def flags_of(script: Script, size: Size, given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that are `given`, and the script's options where no flag overrides them."""
    _check_unsupported(script)
    flags: dict[str, Any] = {"pods": size.pods}
    if "gpu_memory" not in given:
        flags["gpus"] = size.gpus
    if size.cpus:
        flags["cpu"] = str(size.cpus)
    if size.memory:
        flags["memory"] = f"{math.ceil(size.memory / MIB)}Mi"
    if profile := mig_profile(size.gpu_type):
        if given.keys().isdisjoint(("gpu_memory", "slice")):
            flags["mig"] = profile
    elif "gpu_model" not in given:
        models = None if "node_selector" in given else script.parse("constraint", _gpu_models)
        flags["gpu_model"] = (size.gpu_type or models or "").replace("_", "-") or None
    if "hold" in script.options:
        flags["hold"] = True
    for flag, option, parser in (
        ("time", "time", _time),
        ("array", "array", _array),
        ("begin", "begin", as_begin),
        ("image", "container-image", _image),
    ):
        if flag not in given:
            flags[flag] = script.parse(option, parser)
    if given.keys().isdisjoint(DEPENDENCIES.values()):
        flags |= script.parse("dependency", parse_dependency) or {}
    flags |= given
    flags["env"] = [*_exported(script), *given.get("env", ())]
    if flags.get("array") and size.pods > 1:
        raise InputError(f"{script.path}: each task of an array is one pod, so ask for one node")
    if "min_pods" in given:
        raise InputError("a batch script runs on a fixed number of pods; leave out --min-pods")
    return flags


def kubernetes_name(text: str) -> str:
    words = "-".join(re.findall("[a-z0-9]+", text.lower()))
    return (words if words[:1].isalpha() else f"job-{words}")[:_LONGEST_NAME].rstrip("-")


def _check_unsupported(script: Script) -> None:
    for group, advice in REFUSED.items():
        for option in filter(script.options.__contains__, names_in(group)):
            raise script.error(option, f"this is not supported, so remove it: {advice}")
    for group, advice in IGNORED.items():
        if found := [option for option in script.options if option in names_in(group)]:
            listed = ", ".join(f"--{option}" for option in found)
            verb = "is" if len(found) == 1 else "are"
            script.note(script.options[found[0]].line, f"{listed} {verb} ignored. {advice}")


def _gpu_models(constraint: str) -> str:
    if not all(map(_GPU_MODEL.fullmatch, models := constraint.split("|"))):
        raise InputError(
            f"nodes have no Slurm features here, and {constraint!r} is not a list of GPU models; "
            "give --node-selector or --gpu-model before the script"
        )
    return ",".join(models)


def _time(text: str) -> str | None:
    minutes, seconds = divmod(parse_limit(text) or 0, 60)
    parts = zip((*divmod(minutes, 60), seconds), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or None


def _array(text: str) -> str:
    parse_array(text)
    return text


def _image(text: str) -> str:
    """Pyxis puts `#` after the registry, and also takes a file."""
    if text.startswith(("/", ".")) or text.endswith(".sqsh"):
        raise InputError("Kubernetes cannot run an image from a file; give --image")
    return text.removeprefix("docker://").replace("#", "/")


def _exported(script: Script) -> Iterator[str]:
    """The variables that --export names. As in Slurm, one that has no value is left out."""
    for each in script.value("export").split(","):
        if "=" in each or each in os.environ:
            yield each
