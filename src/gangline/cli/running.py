"""`gangline run` and `gangline shell`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Exit, Option

from gangline.cli.options import Connection
from gangline.cli.steering import Wait, await_success
from gangline.errors import GanglineError, ImpossibleError

if TYPE_CHECKING:
    from gangline.client.session import Session
    from gangline.client.spec import JobSpec

_SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")
_SHELL_TIME = "4h"
_FIRST_OPEN_PORT = 1024


class Form(StrEnum):
    """The choices of `run --output`."""

    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


class JobFlags(NamedTuple):
    """The flags that `run` and `shell` share.

    One that is None takes its saved default, and else JobSpec's.
    """

    image: Annotated[str | None, Option(help="The container image.", metavar="IMAGE")] = None
    name: Annotated[
        str | None,
        Option(help="The job's name. [default: the script's, with a random end]", metavar="NAME"),
    ] = None
    gpus: Annotated[
        float | None,
        Option(help="GPUs per pod, or a fraction of one, such as 0.25. [default: 1]", metavar="N"),
    ] = None
    gpu_memory: Annotated[
        str | None, Option(help="Share a GPU, and get this much of its memory.", metavar="SIZE")
    ] = None
    gpu_model: Annotated[
        str | None, Option(help="The GPU models that will do, such as H100,H200.", metavar="MODELS")
    ] = None
    cpu: Annotated[
        str | None, Option(help="CPUs per pod. [default: its GPUs' share of a node]", metavar="N")
    ] = None
    memory: Annotated[
        str | None,
        Option(help="Memory per pod, such as 64GB. [default: its GPUs' share]", metavar="SIZE"),
    ] = None
    time: Annotated[str | None, Option(help="The time limit, such as 12h.", metavar="DURATION")] = (
        None
    )
    queue: Annotated[str | None, Option(help="The queue to submit to.", metavar="NAME")] = None
    priority: Annotated[str | None, Option(help="A PriorityClass.", metavar="CLASS")] = None
    preemptible: Annotated[bool | None, Option(help="Whether other jobs may evict it.")] = None
    tolerations: Annotated[
        list[str] | None,
        Option(
            "--toleration",
            help="Tolerate this taint of nodes. Repeatable.",
            metavar="KEY[=VALUE][:EFFECT]",
        ),
    ] = None
    node_selector: Annotated[
        list[str] | None,
        Option(help="Use only nodes with this label. Repeatable.", metavar="KEY=VALUE"),
    ] = None
    mig: Annotated[
        str | None,
        Option(help="Use MIG instances, such as 1g.10gb, and not whole GPUs.", metavar="PROFILE"),
    ] = None
    slice: Annotated[bool | None, Option(help="Use time slices, and not whole GPUs.")] = None
    ports: Annotated[
        list[int] | None,
        Option("--port", help="A port to reach, such as a notebook's. Repeatable.", metavar="PORT"),
    ] = None
    env: Annotated[
        list[str] | None,
        Option(
            "--env",
            "-e",
            help="Set a variable. With no value, copy it from your shell. Repeatable.",
            metavar="NAME[=VALUE]",
        ),
    ] = None
    secrets: Annotated[
        list[str] | None,
        Option(
            "--secret",
            help="Pass a Secret as variables, or mount it at the path. Repeatable.",
            metavar="NAME[:/PATH]",
        ),
    ] = None
    volumes: Annotated[
        list[str] | None,
        Option(
            "--volume",
            "-v",
            help="Mount a PersistentVolumeClaim. Repeatable.",
            metavar="CLAIM:/PATH[:ro]",
        ),
    ] = None
    code: Annotated[
        Path | None,
        Option(
            help="Copy this folder, of up to 1 MB, into the pods, and run there.", metavar="DIR"
        ),
    ] = None


class StartFlags(NamedTuple):
    """The flags of `run` that keep a job from starting at once."""

    after: Annotated[
        list[str] | None,
        Option(help="Start once this job has succeeded. Repeatable.", metavar="JOB"),
    ] = None
    after_any: Annotated[
        list[str] | None, Option(help="Start once this job has ended in any way.", metavar="JOB")
    ] = None
    after_failure: Annotated[
        list[str] | None,
        Option(help="Start once this job has failed or is cancelled.", metavar="JOB"),
    ] = None
    begin: Annotated[
        str | None,
        Option(help="The earliest start: 18:00, a date, or a delay such as 2h.", metavar="TIME"),
    ] = None
    hold: Annotated[
        bool | None, Option("--hold", help="Do not start until `gangline release`.")
    ] = None


Command = Annotated[
    list[str] | None,
    Argument(
        help="The command to run, after --. `run` also takes a Slurm batch script.",
        metavar="[COMMAND]...",
    ),
]


def run(
    command: Command = None,
    pods: Annotated[
        int | None,
        Option(
            "--pods",
            "--nodes",
            help="How many pods start together. Small pods may share a node. [default: 1]",
            metavar="N",
        ),
    ] = None,
    min_pods: Annotated[
        int | None, Option(help="The fewest pods that it can run with.", metavar="N")
    ] = None,
    topology: Annotated[
        str | None, Option(help="Keep it in one rack, zone or the like.", metavar="LEVEL")
    ] = None,
    prefer_topology: Annotated[
        str | None, Option(help="Like --topology, but only if there is room.", metavar="LEVEL")
    ] = None,
    retries: Annotated[
        int | None,
        Option(help="How many times to start all ranks again if one fails.", metavar="N"),
    ] = None,
    array: Annotated[
        str | None, Option(help="A sweep: 0-49%8 runs 50 tasks, 8 at once.", metavar="TASKS")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check it, say when it would start, and submit nothing.")
    ] = False,
    wait: Wait = False,
    force: Annotated[bool, Option("--force", help="Submit it even if it cannot fit.")] = False,
    save_defaults: Annotated[
        bool, Option("--save-defaults", help="Keep these flags for later, and submit nothing.")
    ] = False,
    output: Annotated[
        Form,
        Option(
            "--output",
            "-o",
            help="How to print the result. yaml prints the manifests, and submits nothing.",
        ),
    ] = Form.TEXT,
    flags: JobFlags = JobFlags(),
    start: StartFlags = StartFlags(),
    connection: Connection = Connection(),
) -> None:
    """Submit a job. Its pods start together, and torchrun in them needs no flags."""
    from gangline.cli import printing, sbatch
    from gangline.client import defaults

    given = flags._asdict() | {
        "pods": pods,
        "min_pods": min_pods,
        "retries": retries,
        "array": array,
    }
    given |= {"topology": topology, "prefer_topology": prefer_topology} | start._asdict()
    if save_defaults:
        printing.say(f"Saved in {defaults.save(given)}.")
        return
    spec = sbatch.spec_of(given, command or (), connection)
    if output is Form.YAML:
        _print_manifests(spec, connection)
    elif dry_run:
        connection.run(lambda session: _try(session, spec, output, force=force))
    else:
        name = connection.run(lambda session: _submit(session, spec, output, force=force))
        if wait:
            await_success([f"job.batch/{name}"], connection)


def shell(
    command: Command = None, flags: JobFlags = JobFlags(), connection: Connection = Connection()
) -> None:
    """Open a shell in a new pod, which ends when you leave it, or after four hours."""
    import dataclasses

    from gangline.cli import printing
    from gangline.cli.sandbox import treat_termination_as_interrupt
    from gangline.client import cancelling, defaults, submitting, terminal
    from gangline.client.manifest import made_up_name

    asked = defaults.spec_of(flags._asdict() | {"time": flags.time or _SHELL_TIME}, (), alone=True)
    stay = ("sleep", f"{asked.seconds:.0f}")
    spec = dataclasses.replace(asked, name=asked.name or made_up_name("shell"), command=stay)
    name = str(spec.name)
    submitted = False

    async def visit(session: "Session") -> bool:
        nonlocal submitted
        made = await submitting.draft(session, spec)
        made.bundle.job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
        await submitting.submit(session, made)
        submitted = True
        printing.notice(f"Waiting for {name}. Press Ctrl-C to give up.")
        pod = await terminal.running_pod(session.client, session.namespace, name, printing.notice)
        if spec.ports:
            printing.notice(_how_to_reach(session, spec, name))
        return await terminal.attach(session.client, pod, command or _SHELL)

    treat_termination_as_interrupt()
    try:
        succeeded = connection.run(visit)
    finally:
        if submitted:
            connection.run(lambda s: cancelling.cancel(s.client, s.namespace, f"job.batch/{name}"))
    raise Exit(not succeeded)


async def _submit(session: "Session", spec: "JobSpec", output: Form, *, force: bool) -> str:
    from gangline.cli import printing
    from gangline.client import hints, submitting

    made = await submitting.draft(session, spec)
    expected, replaces, _ = await submitting.submit(session, made, force=force)
    name = made.bundle.name
    if made.blind:
        printing.notice(f"It is not checked, and has no default CPU or memory: {made.blind}.")
    elif expected and expected.answer.foreign:
        printing.notice(
            "No Gangline was found in charge of this cluster, and the job will wait for one."
        )
    if replaces:
        printing.notice(f"It replaces your earlier {name}, which had ended.")
    if expected and expected.refusals:
        printing.notice(f"Kubernetes is likely to refuse its pods: {'; '.join(expected.refusals)}.")
    if output is Form.JSON:
        printing.print_json({"job": name, "namespace": session.namespace})
        return name
    is_sure = expected and not (expected.refusals or expected.answer.foreign)
    outlook = (expected.outlook or expected.answer.message) if expected and is_sure else ""
    printing.say(f"Submitted {name}. {outlook}".strip())
    printing.say(f"Follow it with: {hints.gangline(session.access, 'logs', '-f', name)}")
    if spec.hold:
        printing.say(f"Let it start with: {hints.gangline(session.access, 'release', name)}")
    if spec.ports:
        printing.say(_how_to_reach(session, spec, name))
    return name


def _how_to_reach(session: "Session", spec: "JobSpec", name: str) -> str:
    from gangline.client import hints
    from gangline.client.manifest import port_service

    # Only root may listen on a low port.
    local = {port: port + 8000 if port < _FIRST_OPEN_PORT else port for port in spec.ports}
    pairs = (f"{here}:{port}" if here != port else str(port) for port, here in local.items())
    service = f"service/{port_service(spec, name)}"
    command = hints.kubectl(session.access, "port-forward", service, *pairs)
    return f"Once it runs, reach it at http://localhost:{local[spec.ports[0]]} with: {command}"


async def _try(session: "Session", spec: "JobSpec", output: Form, *, force: bool) -> None:
    from gangline.cli import printing
    from gangline.client import submitting

    made = await submitting.draft(session, spec)
    found, replaces, unchecked = await submitting.rehearse(session, made, force=force)
    assert found
    if found.refusals:
        raise ImpossibleError(f"Kubernetes would refuse its pods: {'; '.join(found.refusals)}.")
    if found.impossible:
        printing.notice("It would be submitted only because of --force.")
    if replaces:
        printing.notice(f"It would replace your earlier {made.bundle.name}, which has ended.")
    for name in unchecked:
        printing.notice(f"You may not look up the Secret {name}, so it is not known to exist.")
    if output is Form.JSON:
        printing.print_json(found.answer)
    else:
        printing.say(found.answer.message)
        printing.disclaim(found.answer.foreign)


def _print_manifests(spec: "JobSpec", connection: Connection) -> None:
    from gangline.cli import printing
    from gangline.client import submitting
    from gangline.client.manifest import bundle
    from gangline.yaml_text import dump_yaml

    # Built before connecting, so that a mistake in the flags is not taken for an unseen cluster.
    made = bundle(spec, connection.namespace or "", ())
    try:
        draft = connection.run(lambda s: submitting.draft(s, spec, is_own=False))
        made, blind = draft.bundle, draft.blind
    except GanglineError as error:
        blind = str(error)
    if blind and not (spec.cpu and spec.memory):
        printing.notice(f"It has no default CPU or memory: {blind}.")
    print(dump_yaml([made.job, *made.dependents]), end="")
