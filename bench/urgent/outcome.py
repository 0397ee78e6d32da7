"""What a contender did, judged from the pods that the API server lists afterwards."""

from typing import NamedTuple


class Outcome(NamedTuple):
    started: int
    """Urgent gangs that are whole."""
    evicted_pods: int
    evicted_gpus: int
    partial: int
    """Gangs, urgent or not, that have some of their pods on nodes and not all."""
    scattered: int
    """Gangs that are in more than one rack."""


def judge(workload, pods):
    rack_of = {node: rack for rack, nodes in workload.racks.items() for node in nodes}
    staying = {
        pod["metadata"]["name"]: rack_of[pod["spec"]["nodeName"]]
        for pod in pods
        if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
    }
    racks = {
        gang: [staying[pod] for pod in gang.pods if pod in staying]
        for gang in workload.running + workload.urgent
    }
    lost = {gang: gang.size - len(racks[gang]) for gang in workload.running}
    return Outcome(
        started=sum(len(racks[gang]) == gang.size for gang in workload.urgent),
        evicted_pods=sum(lost.values()),
        evicted_gpus=sum(gang.gpus_per_pod * count for gang, count in lost.items()),
        partial=sum(0 < len(each) < gang.size for gang, each in racks.items()),
        scattered=sum(len(set(each)) > 1 for each in racks.values()),
    )
