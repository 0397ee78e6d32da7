"""How many pods a script needs, and each one's tasks, GPUs, CPUs and memory."""

import math
import re
from typing import NamedTuple

from gangline.client.sbatch.script import Script
from gangline.errors import InputError
from gangline.inputs.slurm import Gpus, gpus_in_gres, parse_gpus, parse_size

_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


class Size(NamedTuple):
    """A job's pods, which are its nodes to the script. The other fields are for each pod."""

    pods: int
    tasks: int
    gpus: int
    gpu_type: str
    gpus_per_task: int | None
    cpus: int | None
    memory: int | None


def size_of(script: Script, pods: int | None, gpus: int | None) -> Size:
    """`pods` and `gpus` are from the command line, and win over the script."""
    on_node = script.parse("gpus-per-node", parse_gpus) or script.parse("gres", _gres)
    in_all = script.parse("gpus", parse_gpus)
    for_task = script.parse("gpus-per-task", parse_gpus)
    tasks = script.parse("ntasks", _count)
    tasks_on_node = script.parse("ntasks-per-node", _count)
    tasks_on_gpu = script.parse("ntasks-per-gpu", _count)

    if pods is None:
        pods = _nodes(script) or max(
            _nodes_for(tasks, tasks_on_node),
            _nodes_for(in_all and in_all.number, on_node and on_node.number),
        )
    if tasks:
        tasks_on_node = _each(script, "ntasks", tasks, pods)
    if gpus is None:
        if in_all:
            gpus = _each(script, "gpus", in_all.number, pods)
        elif on_node:
            gpus = on_node.number
        else:
            gpus = for_task.number * (tasks_on_node or 1) if for_task else 0
    if not tasks_on_node:
        implied = gpus // for_task.number if for_task and for_task.number else 0
        tasks_on_node = gpus * (tasks_on_gpu or 0) or implied or 1
    # Tasks share the pod's GPUs if the command line left too few to give each its own.
    bound = for_task.number if for_task and for_task.number * tasks_on_node <= gpus else None
    cpus = _cpus(script, tasks_on_node, gpus)
    memory = _memory(script, cpus or tasks_on_node, gpus)
    kind = next((each.type for each in (on_node, in_all, for_task) if each and each.type), "")
    return Size(pods, tasks_on_node, gpus, kind, bound, cpus, memory)


def _nodes(script: Script) -> int | None:
    least = script.parse("nodes", lambda text: _count(re.split("[-,]", text)[0]))
    if len(set(re.split("[-,]", script.value("nodes")))) > 1:
        script.note(script.options["nodes"].line, f"The job gets the fewest of --nodes: {least}.")
    return least


def _nodes_for(total: int | None, on_node: int | None) -> int:
    return math.ceil(total / on_node) if total and on_node else 1


def _each(script: Script, option: str, total: int, pods: int) -> int:
    if total % pods:
        raise script.error(
            option, f"{total} cannot be divided evenly among {pods} nodes, and all pods are alike"
        )
    return total // pods


def _cpus(script: Script, tasks: int, gpus: int) -> int | None:
    """None leaves a pod with GPUs their share of the node's CPUs."""
    asked = max(
        tasks * (script.parse("cpus-per-task", _count) or 0),
        gpus * (script.parse("cpus-per-gpu", _count) or 0),
        script.parse("mincpus", _count) or 0,
    )
    return asked or (None if gpus else tasks)


def _memory(script: Script, cpus: int, gpus: int) -> int | None:
    if not (given := [option for option in _MEMORY if option in script.options]):
        return None
    if len(given) > 1:
        raise script.error(given[1], f"--{given[0]} is given too; keep one of them")
    times = dict(zip(_MEMORY, (1, cpus, gpus), strict=True))[given[0]]
    if not (size := script.parse(given[0], parse_size)):
        script.note(
            script.options[given[0]].line,
            f"--{given[0]}=0 gives a pod the default memory here, and not all of a node's.",
        )
    return times * size if size else None


def _gres(text: str) -> Gpus | None:
    if text.lower() == "none":
        return None
    if len(gpus := gpus_in_gres(text)) != 1 or "," in text:
        raise InputError(f"{text!r} must name only GPUs, of one type, as in gpu:2 or gpu:a100:2")
    return gpus[0]


def _count(text: str) -> int:
    if not re.fullmatch("0*[1-9][0-9]{0,5}", text):
        raise InputError(f"{text!r} is not a whole number from 1 to 999999")
    return int(text)
