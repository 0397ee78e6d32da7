"""Tolerations as people give them: each spelled as its taint is for `kubectl taint`."""

import re
from collections.abc import Iterable

from gangline.errors import InputError
from gangline.model.selectors import Effect, Toleration

_WORD = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_TAINT = re.compile(
    f"(?P<key>(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD})"
    f"(?:=(?P<value>(?:{_WORD})?))?"
    "(?::(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?"
)


def parse_toleration(text: str) -> dict[str, str]:
    """A pod's toleration of a taint, which is spelled as for `kubectl taint`."""
    if not (taint := _TAINT.fullmatch(text)):
        raise InputError(
            f"--toleration is {text!r}; write it like sku, sku=gpu or sku=gpu:NoSchedule"
        )
    parts = {name: part for name, part in taint.groupdict().items() if part is not None}
    return parts | {"operator": "Equal" if "value" in parts else "Exists"}


def read_tolerations(texts: Iterable[str]) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(
            each["key"], each.get("value"), Effect(each["effect"]) if "effect" in each else None
        )
        for each in map(parse_toleration, texts)
    )
