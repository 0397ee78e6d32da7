"""The `gangline` command. Each subcommand imports what it needs only when it runs."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from gangline import __version__
from gangline.cli import check, demo, reading, sandbox, serve, simulate, workers
from gangline.errors import GanglineError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(serve.serve)
app.command()(simulate.simulate)
app.command()(check.check)
app.command()(reading.why)
app.command()(reading.queues)
app.command()(reading.nodes)
app.command()(reading.crd)
app.command(context_settings={"allow_interspersed_args": False})(workers.workers)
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
        print("gangline:", *str(error).split(), file=sys.stderr)
        sys.exit(error.exit_code)
