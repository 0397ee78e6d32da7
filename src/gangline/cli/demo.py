"""`gangline demo`."""

import select
import shlex
import shutil
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gangline.cli.options import BinDir, Connection
from gangline.cli.reading import why
from gangline.cli.sandbox import treat_termination_as_interrupt
from gangline.cli.simulate import simulate
from gangline.cli.top import top
from gangline.errors import GanglineError

if TYPE_CHECKING:
    from gangline.sandbox.tour import Kubectl

_OFFER_SECONDS = 15
EXAMPLES = Path(__file__).parent.parent / "examples"


def demo(
    simulated: Annotated[
        bool, Option("--simulate", help="Use the simulator instead of starting a sandbox.")
    ] = False,
    bin_dir: BinDir = None,
) -> None:
    """Watch example jobs queue, start and finish on fake GPU nodes, and see why one waits."""
    from gangline.inputs.cluster import DEFAULT_NODES, cluster_nodes
    from gangline.sandbox.binaries import find_binaries
    from gangline.sandbox.folder import Folder
    from gangline.sandbox.lifecycle import Plan, sandbox
    from gangline.sandbox.tour import Kubectl

    treat_termination_as_interrupt()
    with ExitStack() as stack:
        if not simulated:
            try:
                binaries = find_binaries(bin_dir)
                print(
                    f"Starting Kubernetes with {DEFAULT_NODES} fake nodes of 8 H100s.", flush=True
                )
                folder = Folder(Path(stack.enter_context(TemporaryDirectory(prefix="gangline-"))))
                plan = Plan(cluster_nodes(None, None))
                record = stack.enter_context(sandbox(folder, binaries, plan))
            except GanglineError as error:
                print(f"No sandbox can run here: {error}")
            else:
                print(f"The dashboard is at {record.dashboard}")
                _show(Kubectl(binaries / "kubectl", folder.kubeconfig))
                return
    print("Running the example jobs in the simulator.\n")
    simulate([EXAMPLES])


def _show(kubectl: "Kubectl") -> None:
    from gangline.sandbox.tour import ALL_SUBMITTED, keep_busy, tour

    connection = Connection(kubeconfig=kubectl.kubeconfig)
    print(f"Submitting the jobs in {EXAMPLES}.\n", flush=True)
    has_asked = False
    for news in tour(kubectl, EXAMPLES):
        if news is ALL_SUBMITTED:
            print("\n$ gangline top", flush=True)
            top(once=True, connection=connection)
        print("" if news is ALL_SUBMITTED else news.line, flush=True)
        if news.waiting and not has_asked:
            has_asked = True
            print(f"\n$ gangline why {news.waiting}", flush=True)
            why(news.waiting, connection=connection)
            print(flush=True)
    # `make demo` runs a program that is not on the PATH.
    program = "gangline" if shutil.which("gangline") else shlex.quote(sys.argv[0])
    print(f"\nAll jobs finished. For a cluster that stays up: {program} sandbox up")
    if sys.stdin.isatty() and sys.stdout.isatty():
        print("Press Enter to go on watching, here and in the dashboard. Ctrl-C ends it.")
        with suppress(KeyboardInterrupt):
            if select.select([sys.stdin], [], [], _OFFER_SECONDS)[0] and sys.stdin.readline():
                threading.Thread(target=keep_busy, args=(kubectl, EXAMPLES), daemon=True).start()
                top(connection=connection)
