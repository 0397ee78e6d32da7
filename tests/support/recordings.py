"""What real operators did on a real API server, kept as the changes to each object in turn."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gangline.data import difference, merged, without_nulls
from gangline.dialects.core.apps import STATEFUL_SET
from gangline.dialects.core.objects import NODE, PRIORITY_CLASS
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.jobs.jobset import TrainJob
from gangline.dialects.registry import OWNER_KINDS
from gangline.dialects.schedulers.kueue.objects import CLUSTER_QUEUE, FLAVOR, LOCAL_QUEUE

FOLDER = Path(__file__).parents[1] / "recordings"

_KINDS = (
    *(NODE, POD, PRIORITY_CLASS, STATEFUL_SET, CLUSTER_QUEUE, FLAVOR, LOCAL_QUEUE),
    *TrainJob.runtimes,
    *(kind for kind in OWNER_KINDS if kind.group != PRIORITY_CLASS.group),
)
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
    "observedGeneration",
    "generation",
    "daemonEndpoints",
    "nodeInfo",
    "hostIP",
    "podIP",
    "podIPs",
    "lastHeartbeatTime",
    *(
        f"jobset.sigs.k8s.io/{name}"
        for name in ("job-key", "jobset-uid", "global-replicas", "group-name", "group-replicas")
    ),
    "lastTransitionTime",
    "lastProbeTime",
    "lastUpdateTime",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "imagePullPolicy",
    "dnsPolicy",
    "enableServiceLinks",
    "securityContext",
    "serviceAccount",
    "serviceAccountName",
    "blockOwnerDeletion",
    "uncountedTerminatedPods",
    "gangline.dev/why",
    "gangline.dev/why-fields",
}


def record(name, cluster, since):
    """Keep what has happened since that resource version, if GANGLINE_RECORD asks for it."""
    if not os.environ.get("GANGLINE_RECORD"):
        return
    with ThreadPoolExecutor(8) as pool:
        changes = pool.map(partial(cluster.changes, since=since), _KINDS)
        events = [event for each in changes for event in each]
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
