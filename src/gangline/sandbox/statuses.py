"""The status that a kubelet would write, for a fake node and for its pods."""

import time

from gangline import __version__
from gangline.dialects.core.objects import Json, timestamp
from gangline.dialects.core.pod_objects import Container, PodObject
from gangline.dialects.core.requests import is_sidecar
from gangline.kube.addresses import LOOPBACK
from gangline.sandbox.course import Moment, Stint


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


def of_pod(pod: PodObject, moment: Moment, admitted: float, now: float, address: str) -> Json:
    inits = list(zip(pod.spec.init_containers, moment.inits, strict=True))
    mains = list(zip(pod.spec.containers, moment.mains, strict=True))
    starts = [each.began for each in moment.mains if each.began is not None]
    is_ready = all(each.is_running for each in moment.mains)
    waiting = "PodInitializing" if inits else "ContainerCreating"
    status = {
        "phase": moment.phase,
        "startTime": timestamp(admitted),
        "hostIP": LOOPBACK,
        "conditions": [
            _condition("Initialized", bool(starts) or not inits, admitted),
            *(_condition(kind, is_ready, now) for kind in ("ContainersReady", "Ready")),
        ],
        "containerStatuses": [_container(*each, waiting) for each in mains],
        "initContainerStatuses": [
            _container(each, stint, waiting) | ({} if is_sidecar(each) else _done(stint))
            for each, stint in inits
        ],
    }
    if starts or any(each.began for each in moment.inits):
        status["podIP"] = LOOPBACK if pod.spec.host_network else address
    return status | {"reason": moment.reason} if moment.reason else status


def rejected(reason: str, message: str) -> Json:
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}"}


def _container(container: Container, stint: Stint, waiting: str) -> Json:
    status = {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "ready": stint.is_running,
        "started": stint.is_running,
        "restartCount": stint.restarts,
    }
    if stint.began is None:
        return status | {"state": {"waiting": {"reason": waiting}}}
    status["containerID"] = f"fake://{container.name}"
    if stint.ended is None:
        return status | {"state": {"running": {"startedAt": timestamp(stint.began)}}}
    ended = _terminated(stint.exit_code, stint.began, stint.ended)
    if stint.will_restart:
        return status | {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ended}
    return status | {"state": ended}


def _done(stint: Stint) -> Json:
    """An init container is ready once it has succeeded."""
    return {"ready": stint.is_over and not stint.exit_code}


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
