"""The flags of `gangline run` that a person has saved. The file is stored: keep its keys."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gangline.client.spec import JobSpec
from gangline.errors import InputError
from gangline.inputs.documents import read_documents
from gangline.inputs.text import writing
from gangline.yaml_text import dump_yaml

_LISTS = ("env", "secrets", "volumes", "tolerations", "node_selector")
_OF_ONE_JOB = ("name", "array", "after", "after_any", "after_failure", "begin", "hold", "ports")
_OF_A_GANG = ("pods", "min_pods", "topology", "prefer_topology", "retries")
# A saved flag gives way to one that is given and contradicts it.
_CONFLICTS = {
    "gpus": ("gpu_memory", "mig", "slice"),
    "gpu_memory": ("gpus", "mig", "slice"),
    "mig": ("gpus", "gpu_memory", "slice"),
    "slice": ("gpus", "gpu_memory", "mig"),
    "pods": ("min_pods",),
    "array": ("pods", "min_pods"),
}


class _Saved(Struct, rename="kebab", forbid_unknown_fields=True, omit_defaults=True):
    """The contents of `run.yaml`."""

    image: str | None = None
    pods: int | None = None
    min_pods: int | None = None
    gpus: float | None = None
    gpu_memory: str | None = None
    gpu_model: str | None = None
    cpu: str | float | None = None
    memory: str | None = None
    time: str | None = None
    queue: str | None = None
    priority: str | None = None
    preemptible: bool | None = None
    topology: str | None = None
    prefer_topology: str | None = None
    env: list[str] = []
    secrets: list[str] = []
    volumes: list[str] = []
    code: str | None = None
    retries: int | None = None
    tolerations: list[str] = []
    node_selector: list[str] = []
    mig: str | None = None
    slice: bool | None = None


def spec_of(given: Mapping[str, Any], command: Sequence[str], *, alone: bool = False) -> JobSpec:
    """A JobSpec from the given flags and the saved ones. With `alone`, no gang flag applies."""
    fields = _merged(given)
    if alone:
        for name in _OF_A_GANG:
            fields.pop(name, None)
    variables = dict(map(_variable, fields.pop("env", ())))
    labels = _labels(fields.pop("node_selector", ()))
    return JobSpec(fields.pop("image", ""), command, env=variables, node_selector=labels, **fields)


def saved_tolerations() -> list[str]:
    return list(_merged({}).get("tolerations", ()))


def save(given: Mapping[str, Any]) -> Path:
    if own := next((name for name in _OF_ONE_JOB if given.get(name)), None):
        flag = "port" if own == "ports" else own.replace("_", "-")
        raise InputError(f"--{flag} belongs to one job, and cannot be saved")
    fields = _merged({name: value for name, value in given.items() if name not in _OF_ONE_JOB})
    if "code" in fields:
        fields["code"] = str(Path(fields["code"]).resolve())
    # Making a JobSpec checks the flags, so that no bad value is saved.
    plain = {
        key: each for key, each in fields.items() if key not in ("image", "env", "node_selector")
    }
    JobSpec("any", node_selector=_labels(fields.get("node_selector", ())), **plain)
    path = _path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # Saved variables may hold secrets.
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
    with writing(path) as file:
        file.write(dump_yaml([msgspec.to_builtins(_Saved(**fields))]))
    return path


def _merged(given: Mapping[str, Any]) -> dict[str, Any]:
    """The saved flags under the given ones, without those that are unset. Lists are joined."""
    documents = list(read_documents([_path()])) if _path().exists() else []
    fields = msgspec.structs.asdict(documents[0].convert(_Saved) if documents else _Saved())
    said = {name: value for name, value in given.items() if value is not None}
    fields |= dict.fromkeys(other for name in said for other in _CONFLICTS.get(name, ()))
    fields |= said | {
        name: list(dict.fromkeys([*fields[name], *said.get(name, ())])) for name in _LISTS
    }
    fields |= {name: str(fields[name]) for name in ("cpu", "code") if fields[name] is not None}
    return {name: value for name, value in fields.items() if value not in (None, "", [])}


def _labels(texts: Sequence[str]) -> dict[str, str]:
    """The labels in texts such as `disk=ssd,zone=a`. Of two values for a key, the later counts."""
    pairs = [each.strip().partition("=") for text in texts for each in text.split(",")]
    if lone := next((pair for pair in pairs if not pair[1]), None):
        raise InputError(f"--node-selector is {lone[0]!r}; write it like disk=ssd")
    return {key: value for key, _, value in pairs}


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise InputError(f"--env {name} has no value, here or in your environment")
    return name, value if equals else os.environ[name]


def _path() -> Path:
    return Path(
        os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "gangline", "run.yaml"
    )
