"""`gangline sandbox up`, `status`, `down`, `join` and `device-plugin`."""

import shlex
import signal
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from gangline.cli.options import (
    BinDir,
    Cluster,
    Context,
    Format,
    Kubeconfig,
    Nodes,
    Output,
    parse_address,
)
from gangline.dialects.core import keys
from gangline.errors import InputError

if TYPE_CHECKING:
    from gangline.sandbox.folder import Folder, Record

app = Typer(no_args_is_help=True, help="Run a local Kubernetes control plane with fake GPU nodes.")

Dir = Annotated[
    Path | None,
    Option(
        "--dir",
        help="The sandbox's folder. [default: ~/.local/state/gangline/sandbox]",
        metavar="D",
    ),
]


class Like(StrEnum):
    """The choices of `--like`."""

    GKE = "gke"
    EKS = "eks"
    AKS = "aks"
    OPENSHIFT = "openshift"


@app.command()
def up(
    path: Dir = None,
    nodes: Nodes = None,
    cluster: Cluster = None,
    like: Annotated[
        Like | None, Option(help="Imitate this platform's labels, taints and admission plugins.")
    ] = None,
    no_scheduler: Annotated[bool, Option("--no-scheduler", help="Start no scheduler.")] = False,
    instant: Annotated[
        bool, Option("--instant", help="Start and stop pods with no delay.")
    ] = False,
    crds: Annotated[
        list[Path] | None,
        Option(help="Install the CRDs in this folder or file. Repeatable.", metavar="FOLDER"),
    ] = None,
    apply: Annotated[
        list[Path] | None,
        Option(
            help="Apply these manifests before the scheduler starts. Repeatable.", metavar="PATH"
        ),
    ] = None,
    bin_dir: BinDir = None,
    output: Output = Format.TEXT,
) -> None:
    """Start a sandbox, and return when it is ready."""
    from gangline.inputs.cluster import fake_cluster
    from gangline.inputs.documents import read_documents
    from gangline.inputs.platforms import PLAIN, PLATFORMS
    from gangline.sandbox.binaries import find_binaries
    from gangline.sandbox.crds import read_definitions
    from gangline.sandbox.folder import Folder
    from gangline.sandbox.lifecycle import Plan, sandbox

    treat_termination_as_interrupt()
    folder = Folder(path)
    described = fake_cluster(nodes, cluster, PLATFORMS[like] if like else PLAIN)
    for pool in described.growing:
        if any(keys.FAKE_DRA in node["metadata"]["labels"] for node in pool.nodes.values()):
            raise InputError(
                f"{cluster}: the pool {pool.name} cannot have both dra and maxNodes in a sandbox, "
                "whose autoscaler reads no claims; give it a number of nodes"
            )
    list(read_documents(apply or ()))  # A bad file is refused before anything starts.
    plan = Plan(
        described.nodes,
        not no_scheduler,
        described.growing,
        like or "",
        instant=instant,
        moved_over=True,
        crds=read_definitions(crds or ()),
        manifests=[str(each.resolve()) for each in apply or ()],
    )
    with sandbox(folder, find_binaries(bin_dir), plan, detach=True) as record:
        pass
    _describe(folder, record, output)


@app.command()
def status(path: Dir = None, output: Output = Format.TEXT) -> None:
    """Say whether a sandbox runs, and how to reach it. Exits 1 if none does."""
    from gangline.sandbox.folder import Folder
    from gangline.sandbox.lifecycle import running

    folder = Folder(path)
    record = running(folder)
    _describe(folder, record, output)
    if not record or not record.ready:
        raise Exit(1)


@app.command()
def down(path: Dir = None) -> None:
    """Stop a sandbox, and delete its cluster."""
    from gangline.sandbox import lifecycle
    from gangline.sandbox.folder import Folder

    folder = Folder(path)
    stopped = lifecycle.down(folder)
    print(f"{'Stopped the' if stopped else 'There is no'} sandbox in {folder.path}.")


@app.command()
def join(
    nodes: Nodes = None,
    cluster: Cluster = None,
    kwok: Annotated[
        bool, Option("--kwok", help="Give the first pool's GPUs to KWOK's nodes, and add no nodes.")
    ] = False,
    listen: Annotated[
        str, Option(help="Where to serve the GPUs' metrics.", metavar="HOST:PORT")
    ] = "127.0.0.1:9400",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run tainted fake nodes in the cluster of your kubeconfig, until interrupted."""
    import uvloop

    from gangline.inputs.cluster import fake_cluster
    from gangline.kube.credentials import Login
    from gangline.sandbox import joining

    if (found := fake_cluster(nodes, cluster)).growing:
        raise InputError(f"{cluster}: pools grow only in `sandbox up`; give nodes, not maxNodes")
    if not (described := found.nodes):
        raise InputError("--nodes is 0; give a number from 1 up")
    login, address = Login(kubeconfig, context), parse_address("--listen", listen)
    uvloop.run(joining.join(login, described, address, partial(print, flush=True), kwok=kwok))


@app.command()
def device_plugin(
    node: Annotated[str, Option(help="This node's name.", metavar="NAME", envvar="NODE_NAME")],
    gpus: Annotated[int, Option(help="The number of fake GPUs.", min=1, max=64, metavar="N")] = 8,
    model: Annotated[str, Option(help="The GPU model, such as A100.", metavar="NAME")] = "H100",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Give fake GPUs to the real kubelet of this machine, until interrupted."""
    import asyncio

    from gangline.inputs.pools import Pool, product_of
    from gangline.kube.credentials import Login

    try:
        from gangline.sandbox.device_plugin import offer
    except ImportError as error:
        raise InputError(
            f"it needs the extra `plugin`, as from `pip install '.[plugin]'`: {error}"
        ) from error
    treat_termination_as_interrupt()
    labels = Pool(1, gpus=gpus, gpu_model=product_of(model)).gpu_labels()
    with suppress(KeyboardInterrupt):
        asyncio.run(offer(Login(kubeconfig, context), node, labels))


def treat_termination_as_interrupt() -> None:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt, so that cleaning up runs for them too."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def _describe(folder: "Folder", record: "Record | None", output: Format) -> None:
    from gangline.cli.printing import print_json
    from gangline.model.quantity import counted

    if output is Format.JSON:
        print_json({"running": bool(record), "dir": str(folder.path)} | _details(folder, record))
    elif not record:
        print(f"No sandbox runs in {folder.path}. Start one with `gangline sandbox up`.")
    elif not record.ready:
        print(f"The sandbox in {folder.path} is starting.")
    else:
        pools = (
            f"  pool        {name}, from {least:,} to {counted(most, 'node')}\n"
            for name, (least, most) in record.pools.items()
        )
        print(
            f"The sandbox is running{f' like {record.like}' if record.like else ''}, "
            f"with {counted(record.nodes, 'fake node')} and {counted(record.gpus, 'GPU')}"
            f"{' at the start' if record.pools else ''}.\n{''.join(pools)}"
            f"  API server  {record.server}\n"
            f"  scheduler   {record.scheduler or 'none'}\n"
            f"  dashboard   {record.dashboard or 'none'}\n"
            f"  history     {folder.history if record.scheduler else 'none'}\n"
            f"  GPU metrics {record.metrics}\n"
            f"  logs        {folder.state}\n\n"
            f"  export KUBECONFIG={shlex.quote(str(folder.kubeconfig))}\n"
            f'  export PATH="$PATH":{shlex.quote(record.binaries)}'
        )


def _details(folder: "Folder", record: "Record | None") -> dict[str, object]:
    if not record:
        return {}
    return {
        "ready": record.ready,
        "kubeconfig": str(folder.kubeconfig),
        "kubectl": str(Path(record.binaries) / "kubectl"),
        "server": record.server,
        "scheduler": record.scheduler,
        "dashboard": record.dashboard,
        "history": str(folder.history) if record.scheduler else None,
        "metrics": record.metrics,
        "nodes": record.nodes,
        "gpus": record.gpus,
        "like": record.like,
        "pools": {name: {"minNodes": a, "maxNodes": b} for name, (a, b) in record.pools.items()},
        "growable": str(folder.growable) if record.pools else None,
        "processes": {name: each.pid for name, each in record.processes.items()},
    }
