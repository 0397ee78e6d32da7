"""`gangline run SCRIPT`, for a Slurm batch script."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gangline.cli import printing
from gangline.cli.options import Connection
from gangline.client import defaults
from gangline.client.sbatch import job
from gangline.client.sbatch.script import is_script, read_script
from gangline.client.session import Session
from gangline.client.spec import JobSpec
from gangline.errors import GanglineError

_OTHER_FLAGS = ("dry_run", "wait", "force", "namespace", "nodes")


def spec_of(given: Mapping[str, Any], command: Sequence[str], connection: Connection) -> JobSpec:
    """The job for `run`'s flags and command. For a batch script, print what differs from Slurm."""
    if not command or not is_script(command[0]):
        return defaults.spec_of(given, command)
    script = read_script(Path(command[0]))
    for word in command[1:]:
        flag = word.partition("=")[0]
        if flag.startswith("--") and flag[2:].replace("-", "_") in (*given, *_OTHER_FLAGS):
            printing.notice(f"{flag} is passed to the script. Flags of `run` go before its name.")
    spec = job.spec_of(script, command[1:], given)

    async def suit_cluster(session: Session) -> None:
        nonlocal spec
        if not given.get("name"):
            spec = await job.with_free_name(session, script, spec)
        if not given.get("queue"):
            spec = await job.with_known_queue(session, script, spec)

    with suppress(GanglineError):  # Submitting says what is wrong with the cluster.
        connection.run(suit_cluster)
    for note in script.notes:
        printing.notice(note)
    return spec
