"""The `gangline` command. Each subcommand imports what it needs only when it runs."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from gangline import __version__
from gangline.cli import (
    certificate,
    check,
    compare,
    demo,
    doctor,
    drain,
    following,
    reading,
    records,
    running,
    sandbox,
    serve,
    simulate,
    steering,
    top,
    workers,
)
from gangline.cli.options import with_groups
from gangline.errors import GanglineError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = (
    running.run,
    running.shell,
    reading.jobs,
    reading.why,
    following.logs,
    steering.wait,
    steering.extend,
    steering.hold,
    steering.release,
    steering.rerun,
    following.cancel,
    reading.free,
    reading.queues,
    reading.nodes,
    drain.drain,
    top.top,
    doctor.doctor,
    records.usage,
    demo.demo,
    check.check,
    simulate.simulate,
    records.snapshot,
    compare.compare,
    serve.serve,
    reading.crd,
    workers.workers,
)
for command in _COMMANDS:
    # What follows the name of a program to run is that program's.
    runs = command in (running.run, running.shell, workers.workers)
    app.command(context_settings={"allow_interspersed_args": not runs})(with_groups(command))
app.command(hidden=True)(certificate.certificate)
app.add_typer(sandbox.app, name="sandbox")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gangline {__version__}")
        raise typer.Exit


@app.callback()
def _gangline(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """A GPU batch scheduler for Kubernetes that starts a whole job or none of it."""


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # Names from files may not suit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gangline")
    except GanglineError as error:
        line = "".join(c if c.isprintable() else "?" for c in " ".join(str(error).split()))
        print("gangline:", line, file=sys.stderr)
        sys.exit(error.exit_code)
