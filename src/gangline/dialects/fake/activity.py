"""How hard a fake pod works its GPUs."""

import math
import re
from collections.abc import Mapping

from gangline.dialects.core import keys
from gangline.model.quantity import parse_duration

_UTILISATION = "run.ai/simulated-gpu-utilization"


def utilisation(annotations: Mapping[str, str]) -> range:
    """The percentages at which the pod works: `40`, or `10-30` for those from 10 to 29."""
    text = annotations.get(_UTILISATION, "")
    if not (bounds := re.fullmatch(r"\s*([0-9]{1,3})(?:\s*-\s*([0-9]{1,3}))?\s*", text)):
        return range(100, 101)
    least = int(bounds[1])
    return range(least, max(int(bounds[2] or 0), least + 1))


def idle_after(annotations: Mapping[str, str]) -> float:
    """How long after its start the pod stops working. Raises InputError if that is unreadable."""
    text = annotations.get(keys.FAKE_IDLE_AFTER)
    seconds = math.inf if text is None else parse_duration(text)
    return 0.0 if _UTILISATION in annotations and not any(utilisation(annotations)) else seconds
