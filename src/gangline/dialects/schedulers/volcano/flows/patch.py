"""Merges a flow's `patch.jobSpec` into its JobTemplate's spec."""

from typing import Any

from gangline.dialects.core.limits import check_depth
from gangline.dialects.core.objects import Json

# For each list that is merged, the fields that tell its entries apart. Any other is replaced.
_KEYS = {
    "tasks": ("name",),
    "containers": ("name",),
    "initContainers": ("name",),
    "env": ("name",),
    "volumes": ("name", "mountPath"),
    "volumeMounts": ("mountPath",),
    "ports": ("containerPort",),
    "tolerations": ("key",),
    "hostAliases": ("ip",),
}
_MERGED_ENTRIES = ("tasks", "containers", "initContainers")
_REPLACED = ("affinity", "securityContext", "networkTopology", "livenessProbe", "readinessProbe")
# Volcano's CRD writes these into every patch, so they do not show what its author wanted.
_FILLED_IN = {"queue": "default", "maxRetry": 3}


def patched(spec: Json, patch: Json) -> Json:
    """May raise InputError."""
    check_depth([spec, patch])
    return _merged(spec, {key: v for key, v in patch.items() if _FILLED_IN.get(key) != v})


def _merged(old: Json, patch: Json) -> Json:
    new = dict(old)
    for name, value in patch.items():
        was = old.get(name)
        if isinstance(was, dict) and isinstance(value, dict) and name not in _REPLACED:
            new[name] = _merged(was, value)
        elif name in _KEYS and _are_objects(was) and _are_objects(value):
            new[name] = _merged_list(name, old[name], value)
        elif value is not None:
            new[name] = value
    return new


def _merged_list(name: str, old: list[Json], patch: list[Json]) -> list[Json]:
    def key(entry: Json) -> str:
        return str([entry.get(each) for each in _KEYS[name]])

    new, places = list(old), {key(entry): place for place, entry in enumerate(old)}
    for entry in patch:
        is_about_the_only_task = name == "tasks" and len(old) == 1 and not entry.get("name")
        if (place := 0 if is_about_the_only_task else places.pop(key(entry), None)) is None:
            new.append(entry)
        else:
            new[place] = _merged(old[place], entry) if name in _MERGED_ENTRIES else entry
    return new


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)
