"""Private. Plain data, as JSON and YAML give it."""

from typing import Any


def without_nulls(data: Any) -> Any:
    """A null field is an absent one, as it is to the API server."""
    if isinstance(data, dict):
        return {key: without_nulls(value) for key, value in data.items() if value is not None}
    return [*map(without_nulls, data)] if isinstance(data, list) else data


def difference(
    shown: dict[str, Any], wanted: dict[str, Any], *, clear: bool = True
) -> dict[str, Any]:
    """A merge patch. With `clear`, it also removes what is not wanted."""
    patch: dict[str, Any] = dict.fromkeys(shown.keys() - wanted.keys()) if clear else {}
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(shown.get(key), dict):
            if inner := difference(shown[key], value):
                patch[key] = inner
        elif shown.get(key) != value:
            patch[key] = value
    return patch


def json_patch(old: Any, new: Any, path: str = "") -> list[dict[str, Any]]:
    """The operations that turn one into the other. Null fields are left as they are."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [
            step
            for i, pair in enumerate(zip(old, new, strict=True))
            for step in json_patch(pair[0], pair[1], f"{path}/{i}")
        ]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [{"op": "replace", "path": path, "value": new}]
    steps = []
    for key in old | new:
        below = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
        if old.get(key) is None:
            steps += [{"op": "add", "path": below, "value": new[key]}] if key in new else []
        elif key in new:
            steps += json_patch(old[key], new[key], below)
        else:
            steps.append({"op": "remove", "path": below})
    return steps


def merged(data: Any, patch: Any) -> Any:
    """With a merge patch applied."""
    if not isinstance(patch, dict):
        return patch
    old = data if isinstance(data, dict) else {}
    new = old | {key: merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in new.items() if value is not None}
