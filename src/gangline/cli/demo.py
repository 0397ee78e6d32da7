"""`gangline demo`."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from gangline.cli.options import BinDir
from gangline.cli.sandbox import treat_termination_as_interrupt
from gangline.cli.simulate import simulate
from gangline.errors import GanglineError

EXAMPLES = Path(__file__).parent.parent / "examples"


def demo(
    simulated: Annotated[bool, Option("--simulate", help="Use the simulator.")] = False,
    bin_dir: BinDir = None,
) -> None:
    """Watch example jobs queue, start and finish on fake GPU nodes."""
    from gangline.inputs.cluster import DEFAULT_NODES, cluster_nodes
    from gangline.sandbox.binaries import find_binaries
    from gangline.sandbox.folder import Folder
    from gangline.sandbox.lifecycle import Plan, sandbox
    from gangline.sandbox.tour import tour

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
                stack.enter_context(sandbox(folder, binaries, plan))
            except GanglineError as error:
                print(f"No sandbox can run here: {error}")
            else:
                print(f"Submitting the jobs in {EXAMPLES}.\n", flush=True)
                for line in tour(binaries / "kubectl", folder.kubeconfig, EXAMPLES):
                    print(line, flush=True)
                print("\nAll jobs finished. For a cluster that stays up: gangline sandbox up")
                return
    print("Running the example jobs in the simulator.\n")
    simulate([EXAMPLES])
