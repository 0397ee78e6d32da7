"""Gangline, with its default policies. Labels make its gangs, so they need no object."""

import time

import yaml

from bench.arena import SCHEDULER
from bench.custom import create
from gangline.crd import QUEUE_CRD
from gangline.dialects.core import keys
from gangline.dialects.core.objects import timestamp
from gangline.dialects.native.queue import NativeQueue
from gangline.sandbox import crds

NAME = "Gangline"
IS_SUPPLIED = True

# Young victims go first, so all have one age. Otherwise the order of creation would choose them.
_STARTED = timestamp(time.time() - 3600)


async def install(arena, workload):
    await arena.client.post(crds.PATH, yaml.safe_load(QUEUE_CRD.read_text()))
    for name in workload.queues:
        spec = {"guarantee": {"nvidia.com/gpu": workload.guarantee}}
        await create(arena, NativeQueue.kind, name, spec=spec)


async def create_group(arena, gang):
    pass


def pod_metadata(gang):
    notes = {keys.MIN_PODS: str(gang.size), keys.REQUIRED_TOPOLOGY: keys.RACK}
    if gang.nodes:
        notes |= {keys.STARTED: _STARTED, keys.CHARGED_TO: gang.queue}
    return {"labels": {keys.GANG: gang.name, keys.QUEUE: gang.queue}, "annotations": notes}


def start(arena):
    command, _ = arena.serve_command()
    arena.children.start(SCHEDULER, [*command, "--no-webhook"])
