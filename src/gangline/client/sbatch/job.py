"""The job that runs a batch script."""

import dataclasses
import math
import re
import secrets
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from gangline.client import creating, defaults, reading
from gangline.client.manifest import bundle, made_up_name
from gangline.client.sbatch.differences import note_differences
from gangline.client.sbatch.request import flags_of, kubernetes_name
from gangline.client.sbatch.script import Script
from gangline.client.sbatch.sizes import Size, size_of
from gangline.client.session import Session
from gangline.client.spec import JobSpec, parse_array
from gangline.dialects.core import keys
from gangline.dialects.core.users import user_of
from gangline.dialects.jobs.job import JOB, BatchJob
from gangline.dialects.reader.outcomes import ending_of_job
from gangline.live.watch.lists import list_objects
from gangline.model.blockers import QueueMissing
from gangline.model.quantity import CPU, MEMORY, MIB, parse_amount

# Scripts make port numbers of a job's last four digits, and add a task's index to an array's ID.
_JOB_IDS = range(1_000_000, 9_000_000)


def spec_of(script: Script, arguments: Sequence[str], given: Mapping[str, Any]) -> JobSpec:
    """The job for a script and its arguments. The `given` flags win over its #SBATCH lines."""
    given = {flag: value for flag, value in given.items() if value not in (None, [], ())}
    # Making a JobSpec checks the two flags, before anything is worked out from them.
    JobSpec("any", **{flag: given[flag] for flag in ("pods", "gpus") if flag in given})
    is_part = any(map(given.get, ("gpu_memory", "mig", "slice")))
    gpus = math.ceil(given["gpus"]) if "gpus" in given else 1 if is_part else None
    size = size_of(script, given.get("pods"), gpus)
    flags = {"name": _name(script), "queue": next(iter(_queues(script)), None)}
    flags |= flags_of(script, size, given)
    text = script.text.lstrip()
    text = text if text.startswith("#!") else f"#!/bin/bash\n{text}"
    programs = _program("launcher.sh"), script.path.name, _program("commands.sh"), text
    spec = defaults.spec_of(flags, ["sh", "-c", *programs, *arguments])
    if not spec.gpus and "gpus" not in given:
        script.notes.append("The script asks for no GPU, so the job gets none.")
    note_differences(script, spec.pods, has_code=bool(spec.code))
    return dataclasses.replace(spec, env=_variables(script, size, spec) | dict(spec.env))


async def with_free_name(session: Session, script: Script, spec: JobSpec) -> JobSpec:
    """Slurm's job names need not be unique, so one that is in use gets a random end."""
    named = {"fieldSelector": f"metadata.name={spec.name}"}
    found = await list_objects(session.client, JOB, session.namespace, params=named)
    if not found:
        return spec
    me = (await creating.own_stamp(session)).get(keys.USER, "")
    if user_of(found[0].metadata) == me and ending_of_job(BatchJob(), found[0]):
        return spec  # Submitting replaces it, so that the name always leads to the newest job.
    name = made_up_name(str(spec.name))
    script.notes.append(f"There is a job {spec.name} already, so this one is called {name}.")
    return dataclasses.replace(spec, name=name)


async def with_known_queue(session: Session, script: Script, spec: JobSpec) -> JobSpec:
    """Choose the first of the script's partitions and its account that is a queue here."""
    if not (queues := _queues(script)):
        return spec
    for queue in queues:
        job = bundle(JobSpec(spec.image, gpus=0, queue=queue), session.namespace, ()).job
        answer = (await reading.preview(session, job, brief=True)).answer
        if answer.reason != QueueMissing.__name__:
            if len(queues) > 1:
                script.notes.append(f"Of {' and '.join(queues)}, the job goes to queue {queue}.")
            return dataclasses.replace(spec, queue=queue)
    usual = defaults.spec_of({"image": spec.image}, ()).queue
    script.notes.append(
        f"There is no queue called {' or '.join(queues)}, so the job goes to "
        f"{f'queue {usual}' if usual else 'the default queue of its namespace'}. "
        "--queue chooses another."
    )
    return dataclasses.replace(spec, queue=usual)


def _name(script: Script) -> str:
    if name := script.value("job-name"):
        return kubernetes_name(name)
    return made_up_name(kubernetes_name(script.path.stem))


def _queues(script: Script) -> list[str]:
    named = [*script.value("partition").split(","), script.value("account")]
    words = ("-".join(re.findall("[a-z0-9.]+", name.lower())) for name in named)
    return list(dict.fromkeys(filter(None, words)))


def _program(name: str) -> str:
    """A shell program of this package, without its comments, since every pod carries a copy."""
    lines = map(str.strip, files(__package__).joinpath(name).read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("# "))


def _variables(script: Script, size: Size, spec: JobSpec) -> dict[str, str]:
    """The variables that are alike in all pods. `launcher.sh` sets the others."""
    # sbatch sets the numbers of tasks only if the script gives one, and libraries go by that.
    has_tasks = any(option.startswith("ntasks") for option in script.options) or size.tasks > 1
    tasks = size.tasks * spec.pods if has_tasks else None
    values = {
        "SLURM_JOB_ID": (job_id := secrets.choice(_JOB_IDS)),
        "SLURM_JOB_NAME": script.value("job-name") or script.path.name,
        "SLURM_JOB_PARTITION": script.value("partition").split(",")[0] or spec.queue,
        "SLURM_JOB_ACCOUNT": script.value("account"),
        "SLURM_CLUSTER_NAME": "gangline",
        "SLURM_JOB_NUM_NODES": spec.pods,
        "SLURM_NNODES": spec.pods,
        "SLURM_NTASKS": tasks,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS_PER_NODE": "ntasks-per-node" in script.options and size.tasks,
        "SLURM_TASKS_PER_NODE": f"{size.tasks}(x{spec.pods})" if spec.pods > 1 else size.tasks,
        "SLURM_CPUS_PER_TASK": script.value("cpus-per-task"),
        "SLURM_CPUS_PER_GPU": script.value("cpus-per-gpu"),
        "SLURM_CPUS_ON_NODE": spec.cpu and math.ceil(parse_amount(CPU, spec.cpu) / 1000),
        "SLURM_MEM_PER_NODE": spec.memory and parse_amount(MEMORY, spec.memory) // MIB,
        "SLURM_GPUS": "gpus" in script.options and size.gpus * spec.pods,
        "SLURM_GPUS_PER_NODE": size.gpus,
        "SLURM_GPUS_ON_NODE": size.gpus,
        "SLURM_GPUS_PER_TASK": size.gpus_per_task,
        "SLURM_JOB_GPUS": ",".join(map(str, range(min(size.gpus, 1024)))),
        "GANGLINE_CHDIR": script.value("chdir"),
    }
    variables = {name: str(value) for name, value in values.items() if value}
    if spec.array:
        numbers = parse_array(spec.array)[0]
        variables |= {
            "SLURM_ARRAY_JOB_ID": str(job_id),
            "SLURM_ARRAY_TASK_COUNT": str(len(numbers)),
            "SLURM_ARRAY_TASK_MIN": str(numbers[0]),
            "SLURM_ARRAY_TASK_MAX": str(numbers[-1]),
            "SLURM_ARRAY_TASK_STEP": str(math.gcd(*(n - numbers[0] for n in numbers)) or 1),
        }
    return variables
