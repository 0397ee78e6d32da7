"""Private. Plain data, as JSON and YAML give it."""

from typing import Any, overload


@overload
def without_nulls(data: dict[str, Any]) -> dict[str, Any]: ...
@overload
def without_nulls(data: Any) -> Any: ...
def without_nulls(data: Any) -> Any:
    """A copy without null fields, which the API server treats as absent."""
    if isinstance(data, dict):
        return {key: without_nulls(value) for key, value in data.items() if value is not None}
    return [*map(without_nulls, data)] if isinstance(data, list) else data


def difference(
    shown: dict[str, Any], wanted: dict[str, Any], *, clear: bool = True
) -> dict[str, Any]:
    """The merge patch from `shown` to `wanted`. Without `clear`, extra top-level keys stay."""
    patch: dict[str, Any] = dict.fromkeys(shown.keys() - wanted.keys()) if clear else {}
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(shown.get(key), dict):
            if inner := difference(shown[key], value):
                patch[key] = inner
        elif shown.get(key) != value:
            patch[key] = value
    return patch


def merged(data: Any, patch: Any) -> Any:
    """A copy of `data` with a JSON merge patch applied."""
    if not isinstance(patch, dict):
        return patch
    old = data if isinstance(data, dict) else {}
    new = old | {key: merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in new.items() if value is not None}
