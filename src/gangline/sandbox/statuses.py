"""The status that a kubelet would write, for a fake node and for its pods."""

import time

from gangline import __version__
from gangline.dialects.core.objects import Container, Json, PodObject, timestamp
from gangline.dialects.core.requests import is_sidecar
from gangline.kube.addresses import LOOPBACK


def node_ready(log_port: int, now: float) -> Json:
    troubles = ("MemoryPressure", "DiskPressure", "PIDPressure")
    conditions = [_condition(trouble, False, now) for trouble in troubles]
    return {
        "conditions": [*conditions, readiness(True, now)],
        "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
        "nodeInfo": {"kubeletVersion": f"v{__version__}-fake", "operatingSystem": "linux"},
    }


def joined(node: Json, log_port: int) -> Json:
    """A node's manifest, as its kubelet would register it now."""
    return node | {"status": node["status"] | node_ready(log_port, time.time())}


def readiness(is_ready: bool, now: float) -> Json:
    reason = "KubeletReady" if is_ready else "KubeletNotReady"
    details = {"reason": reason, "message": "a fake node", "lastHeartbeatTime": timestamp(now)}
    return _condition("Ready", is_ready, now) | details


def running(pod: PodObject, started: float, address: str) -> Json:
    state = {"running": {"startedAt": timestamp(started)}}
    addresses = {"hostIP": LOOPBACK, "podIP": LOOPBACK if pod.spec.host_network else address}
    return {"phase": "Running", **addresses, **_containers(pod, state, started, started)}


def ended(pod: PodObject, started: float, now: float, exit_code: int, reason: str = "") -> Json:
    state = _terminated(exit_code, started, now)
    status = {"phase": "Failed" if exit_code else "Succeeded"} | _containers(
        pod, state, started, now
    )
    return status | {"reason": reason} if reason else status


def rejected(reason: str, message: str) -> Json:
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}"}


def _containers(pod: PodObject, state: Json, started: float, now: float) -> Json:
    live = "running" in state
    initialised = _terminated(0, started, started)
    return {
        "startTime": timestamp(started),
        "conditions": [
            _condition("Initialized", True, started),
            *(_condition(kind, live, now) for kind in ("ContainersReady", "Ready")),
        ],
        "containerStatuses": [_container(each, state) for each in pod.spec.containers],
        "initContainerStatuses": [
            _container(each, state if is_sidecar(each) else initialised)
            for each in pod.spec.init_containers
        ],
    }


def _container(container: Container, state: Json) -> Json:
    live = "running" in state
    return {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "containerID": f"fake://{container.name}",
        "state": state,
        "ready": live,
        "started": live,
        "restartCount": 0,
    }


def _terminated(exit_code: int, started: float, now: float) -> Json:
    return {
        "terminated": {
            "exitCode": exit_code,
            "reason": "Error" if exit_code else "Completed",
            "startedAt": timestamp(started),
            "finishedAt": timestamp(now),
        }
    }


def _condition(kind: str, holds: bool, now: float) -> Json:
    return {"type": kind, "status": str(holds), "lastTransitionTime": timestamp(now)}
