"""What real operators did on a real API server, kept as the changes to each object in turn."""

import json
from pathlib import Path

from gangline.data import difference, merged, without_nulls

FOLDER = Path(__file__).parents[1] / "recordings"

# Scheduling reads none of these, and they are most of the bulk.
_DROPPED = {
    "managedFields",
    "command",
    "args",
    "env",
    "volumes",
    "volumeMounts",
    "ports",
    "livenessProbe",
    "readinessProbe",
    "containerStatuses",
    "initContainerStatuses",
    "resourceVersion",
    "message",
    "gangline.dev/why",
    "gangline.dev/why-fields",
}


def record(name, events):
    lines, latest = [], {}
    for event in sorted(events, key=lambda e: int(e["object"]["metadata"]["resourceVersion"])):
        item = _trimmed(without_nulls(event["object"]))
        uid = item["metadata"]["uid"]
        if event["type"] == "DELETED":
            lines.append([uid, None])
        elif change := difference(latest.get(uid, {}), item):
            lines.append([uid, change])
        latest[uid] = item
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (FOLDER / f"{name}.jsonl").write_text(text)


def play(path):
    """Yields each object as it then was, and whether that is its deletion."""
    latest = {}
    for uid, change in map(json.loads, path.read_text().splitlines()):
        if change:
            latest[uid] = merged(latest.get(uid), change)
        yield latest[uid], not change


def _trimmed(data):
    if isinstance(data, dict):
        return {key: _trimmed(value) for key, value in data.items() if key not in _DROPPED}
    return [*map(_trimmed, data)] if isinstance(data, list) else data
