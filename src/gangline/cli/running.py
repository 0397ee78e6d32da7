"""`gangline run` and `gangline shell`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Exit, Option

from gangline.cli.options import Connection
from gangline.errors import GanglineError, ImpossibleError

if TYPE_CHECKING:
    from gangline.client.session import Session
    from gangline.client.spec import JobSpec

_SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")
_SHELL_TIME = "4h"


class Form(StrEnum):
    """The choices of `run --output`."""

    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


class JobFlags(NamedTuple):
    """The flags that `run` and `shell` share.

    One that is None takes its saved default, and else JobSpec's.
    """

    image: Annotated[str | None, Option(metavar="IMAGE")] = None
    name: Annotated[str | None, Option(help="[default: from the script]", metavar="NAME")] = None
    gpus: Annotated[
        float | None, Option(help="For each pod, or a part such as 0.25. [default: 1]", metavar="N")
    ] = None
    gpu_memory: Annotated[str | None, Option(help="Part of one GPU.", metavar="SIZE")] = None
    gpu_model: Annotated[str | None, Option(help="Such as H100,H200.", metavar="MODELS")] = None
    cpu: Annotated[
        str | None, Option(help="For each pod. [default: its GPUs' share of a node]", metavar="N")
    ] = None
    memory: Annotated[str | None, Option(help="The same.", metavar="SIZE")] = None
    time: Annotated[str | None, Option(help="Its time limit.", metavar="DURATION")] = None
    queue: Annotated[str | None, Option(metavar="NAME")] = None
    priority: Annotated[str | None, Option(help="A PriorityClass.", metavar="CLASS")] = None
    preemptible: Annotated[bool | None, Option(help="Whether it gives way to others.")] = None
    tolerations: Annotated[
        list[str] | None,
        Option(
            "--toleration",
            help="A taint of nodes to use. Repeatable.",
            metavar="KEY[=VALUE][:EFFECT]",
        ),
    ] = None
    env: Annotated[
        list[str] | None,
        Option("--env", "-e", help="With no value, yours. Repeatable.", metavar="NAME[=VALUE]"),
    ] = None
    secrets: Annotated[
        list[str] | None,
        Option("--secret", help="As variables, or as files. Repeatable.", metavar="NAME[:/PATH]"),
    ] = None
    volumes: Annotated[
        list[str] | None, Option("--volume", "-v", help="Repeatable.", metavar="CLAIM:/PATH[:ro]")
    ] = None
    code: Annotated[
        Path | None, Option(help="A small folder to ship, and to run in.", metavar="DIR")
    ] = None


Command = Annotated[list[str] | None, Argument(help="After --.", metavar="[COMMAND]...")]


def run(
    command: Command = None,
    pods: Annotated[
        int | None, Option(help="They start together. [default: 1]", metavar="N")
    ] = None,
    min_pods: Annotated[int | None, Option(help="Makes it elastic.", metavar="N")] = None,
    topology: Annotated[
        str | None, Option(help="Keep it in one rack, zone or the like.", metavar="LEVEL")
    ] = None,
    prefer_topology: Annotated[str | None, Option(help="If it can.", metavar="LEVEL")] = None,
    retries: Annotated[
        int | None, Option(help="Start all ranks again if one fails.", metavar="N")
    ] = None,
    array: Annotated[
        str | None, Option(help="A sweep: 0-49%8 runs 50 tasks, 8 at once.", metavar="TASKS")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say whether and when it would start.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Submit it even if it cannot fit.")] = False,
    save_defaults: Annotated[
        bool, Option("--save-defaults", help="Keep these flags for later, and submit nothing.")
    ] = False,
    output: Annotated[
        Form, Option("--output", "-o", help="yaml prints it, and submits nothing.")
    ] = Form.TEXT,
    flags: JobFlags = JobFlags(),
    connection: Connection = Connection(),
) -> None:
    """Submit a job. Its pods start together, and torchrun in them needs no flags."""
    from gangline.cli import printing
    from gangline.client import defaults

    given = flags._asdict() | {
        "pods": pods,
        "min_pods": min_pods,
        "retries": retries,
        "array": array,
    }
    given |= {"topology": topology, "prefer_topology": prefer_topology}
    if save_defaults:
        printing.say(f"Saved in {defaults.save(given)}.")
        return
    spec = defaults.spec_of(given, command or ())
    if output is Form.YAML:
        _print_manifests(spec, connection)
    elif dry_run:
        connection.run(lambda session: _try(session, spec, output))
    else:
        connection.run(lambda session: _submit(session, spec, output, force=force))


def shell(
    command: Command = None, flags: JobFlags = JobFlags(), connection: Connection = Connection()
) -> None:
    """Open a shell in a new pod, which ends when you leave it, or after four hours."""
    import dataclasses

    from gangline.cli import printing
    from gangline.cli.sandbox import treat_termination_as_interrupt
    from gangline.client import cancelling, defaults, submitting, terminal
    from gangline.client.manifest import made_up_name
    from gangline.model.quantity import parse_span

    asked = defaults.spec_of(flags._asdict() | {"time": flags.time or _SHELL_TIME}, (), alone=True)
    stay = ("sleep", f"{parse_span(asked.time or _SHELL_TIME):.0f}")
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
        return await terminal.attach(session.client, pod, command or _SHELL)

    treat_termination_as_interrupt()
    try:
        succeeded = connection.run(visit)
    finally:
        if submitted:
            connection.run(lambda s: cancelling.cancel(s.client, s.namespace, f"job.batch/{name}"))
    raise Exit(not succeeded)


async def _submit(session: "Session", spec: "JobSpec", output: Form, *, force: bool) -> None:
    from gangline.cli import printing
    from gangline.client import submitting

    made = await submitting.draft(session, spec)
    expected = await submitting.submit(session, made, force=force)
    name = made.bundle.name
    if made.blind:
        printing.notice(f"It is not checked, and has no default CPU or memory: {made.blind}.")
    elif expected and expected.answer.foreign:
        printing.notice(
            "No Gangline was found in charge of this cluster, and the job will wait for one."
        )
    if output is Form.JSON:
        printing.print_json({"job": name, "namespace": session.namespace})
        return
    outlook = (expected.outlook or expected.answer.message) if expected else ""
    printing.say(f"Submitted {name}. {outlook}".strip())
    printing.say(f"Follow it with: gangline logs -f {name}")


async def _try(session: "Session", spec: "JobSpec", output: Form) -> None:
    from gangline.cli import printing
    from gangline.client import submitting

    found = await submitting.judge(session, await submitting.draft(session, spec), brief=False)
    if found.impossible:
        raise ImpossibleError(found.answer.message)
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
        draft = connection.run(lambda s: submitting.draft(s, spec))
        made, blind = draft.bundle, draft.blind
    except GanglineError as error:
        blind = str(error)
    if blind and not (spec.cpu and spec.memory):
        printing.notice(f"It has no default CPU or memory: {blind}.")
    print(dump_yaml([made.job, *made.dependents]), end="")
