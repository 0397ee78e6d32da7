"""`gangline wait`, `extend`, `hold`, `release` and `rerun`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from gangline.cli.completion import JobName, JobNames
from gangline.cli.options import Connection, Format, Output
from gangline.errors import GanglineError, InputError

if TYPE_CHECKING:
    from gangline.client.session import Session

Wait = Annotated[
    bool,
    Option("--wait", help="Wait for the job to end. Exit with 0 if it succeeded, and 1 if not."),
]


def wait(
    jobs: JobNames,
    timeout: Annotated[
        str | None, Option(help="Give up after this long, and exit with 1.", metavar="DURATION")
    ] = None,
    output: Output = Format.TEXT,
    connection: Connection = Connection(),
) -> None:
    """Wait until jobs have ended. Exit with 0 if all have succeeded, and 1 if not."""
    import time

    from gangline.cli.policy import seconds
    from gangline.client import waiting
    from gangline.model.submission import JobState
    from gangline.views.why import summary

    deadline = None if timeout is None else time.monotonic() + seconds("--timeout", timeout)
    states = []

    async def one(session: "Session", name: str) -> tuple[object, str]:
        try:
            job = await waiting.wait(session, name, deadline and deadline - time.monotonic())
        except TimeoutError as error:
            raise GanglineError(f"{name} has not ended within {timeout}") from error
        states.append(job.state)
        return job, summary(job)

    _for_each(jobs, one, output, connection)
    raise Exit(any(state is not JobState.SUCCEEDED for state in states))


def extend(
    job: JobName,
    duration: Annotated[
        str | None, Argument(help="How much time to add, such as 2h.", metavar="[DURATION]")
    ] = None,
    time: Annotated[
        str | None,
        Option(help="Set the time limit to this, instead of adding to it.", metavar="DURATION"),
    ] = None,
    output: Output = Format.TEXT,
    connection: Connection = Connection(),
) -> None:
    """Give a job more time, up to the most that its queue allows."""
    from gangline.client import editing
    from gangline.client.spec import time_limit
    from gangline.model.quantity import exact_duration

    if (duration is None) == (time is None):
        raise InputError("give either a duration to add, such as 2h, or a new limit with --time")
    if time is None:
        seconds = time_limit("the duration", str(duration).removeprefix("+"))
    else:
        seconds = time_limit("--time", time.removeprefix("+"))
    in_all = time is not None and not time.startswith("+")

    async def one(session: "Session", name: str) -> tuple[object, str]:
        done = await editing.extend(session, name, seconds, in_all=in_all)
        words = f"The time limit of {name} is now {exact_duration(done.new)}. {done.note}"
        return {"name": name, "time_limit_seconds": done.new}, words.strip()

    _for_each([job], one, output, connection)


def hold(
    jobs: JobNames, output: Output = Format.TEXT, connection: Connection = Connection()
) -> None:
    """Keep waiting jobs from starting until they are released."""
    from gangline.client import editing, hints

    async def one(session: "Session", name: str) -> tuple[object, str]:
        changed = await editing.hold(session, name)
        said = f"Held {name}." if changed else f"{name} is held already."
        undo = hints.gangline(session.access, "release", name)
        return {"name": name, "changed": changed}, f"{said} Let it start with: {undo}"

    _for_each(jobs, one, output, connection)


def release(
    jobs: JobNames, output: Output = Format.TEXT, connection: Connection = Connection()
) -> None:
    """Let held jobs start. Each keeps its old place in line."""
    from gangline.client import editing

    async def one(session: "Session", name: str) -> tuple[object, str]:
        changed = await editing.release(session, name)
        said = f"Released {name}." if changed else f"{name} was not held."
        return {"name": name, "changed": changed}, said

    _for_each(jobs, one, output, connection)


def rerun(
    jobs: JobNames,
    then_wait: Wait = False,
    output: Output = Format.TEXT,
    connection: Connection = Connection(),
) -> None:
    """Submit ended jobs again under the same names. The old runs and their logs are deleted."""
    from gangline.client import hints, rerunning

    async def one(session: "Session", name: str) -> tuple[object, str]:
        own = await rerunning.rerun(session, name)
        follow = hints.gangline(session.access, "logs", "-f", name)
        return {"name": own}, f"Submitted {own} again. Follow it with: {follow}"

    _for_each(jobs, one, output, connection)
    if then_wait:
        await_success(jobs, connection)


def await_success(jobs: Sequence[str], connection: Connection) -> None:
    """What `--wait` does. It tells of endings on stderr, so that stdout stays one JSON object."""
    from gangline.cli import printing
    from gangline.client import waiting
    from gangline.model.submission import JobState
    from gangline.views.why import summary

    async def all_succeed(session: "Session") -> bool:
        states = set()
        for name in jobs:
            job = await waiting.wait(session, name)
            printing.notice(summary(job))
            states.add(job.state)
        return states == {JobState.SUCCEEDED}

    raise Exit(not connection.run(all_succeed))


def _for_each(
    names: Sequence[str],
    act: "Callable[[Session, str], Awaitable[tuple[object, str]]]",
    output: Format,
    connection: Connection,
) -> None:
    """Act on every job, even if that fails for one. `act` gives a JSON row and a sentence."""
    from gangline.cli import printing

    rows: list[object] = []
    errors: list[GanglineError] = []

    async def act_on_all(session: "Session") -> None:
        for name in dict.fromkeys(names):
            try:
                row, sentence = await act(session, name)
            except GanglineError as error:
                errors.append(error)
                continue
            rows.append(row)
            if output is Format.TEXT:
                printing.say(sentence)

    connection.run(act_on_all)
    if output is Format.JSON:
        printing.print_json({"jobs": rows})
    for error in errors[:-1]:
        printing.notice(f"gangline: {error}")
    if errors:
        raise errors[-1]
