"""The commands that only read a cluster: `why`, `queues` and `nodes`. `crd` needs none."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option

from gangline.cli.options import (
    STATE_NAMESPACE,
    Context,
    Format,
    Kubeconfig,
    Output,
    StateNamespace,
)
from gangline.crd import QUEUE_CRD

if TYPE_CHECKING:
    from gangline.kube.client import Client
    from gangline.kube.credentials import Login

_Result = TypeVar("_Result")


def why(
    job: Annotated[
        str, Argument(help="A Job, PodGroup, gang or pod: NAME, or KIND/NAME.", metavar="JOB")
    ],
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="As for kubectl.", metavar="NAME")
    ] = None,
    output: Output = Format.TEXT,
    state_namespace: StateNamespace = STATE_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a job waits, when it should start, and what would start it now."""
    from gangline.cli import printing
    from gangline.kube.credentials import Login
    from gangline.live import why as live

    login = Login(kubeconfig, context)
    answer = _ask(
        login, lambda client: live.why(client, namespace or login.namespace, job, state_namespace)
    )
    if output is Format.JSON:
        printing.print_json(answer)
    else:
        print(*map(printing.plain, answer.message.splitlines()), sep="\n")


def queues(
    output: Output = Format.TEXT,
    state_namespace: StateNamespace = STATE_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[str | None, Option("--namespace", "-n", hidden=True)] = None,
    everywhere: Annotated[bool, Option("--all-namespaces", "-A", hidden=True)] = False,
) -> None:
    """Show the queues, with what each may use, uses, borrows and waits for."""
    from gangline.cli import queue_table
    from gangline.kube.credentials import Login
    from gangline.live.survey import survey

    found = _ask(
        Login(kubeconfig, context), lambda client: survey(client, state_namespace, decide=False)
    )
    (queue_table.print_json if output is Format.JSON else queue_table.print_tree)(
        found.engine.queues()
    )


def nodes(
    output: Output = Format.TEXT,
    state_namespace: StateNamespace = STATE_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[str | None, Option("--namespace", "-n", hidden=True)] = None,
    everywhere: Annotated[bool, Option("--all-namespaces", "-A", hidden=True)] = False,
) -> None:
    """Show each node's GPUs as used, held, reserved, stranded or free."""
    from gangline.cli import node_table, printing
    from gangline.kube.credentials import Login
    from gangline.live.survey import survey

    found = _ask(Login(kubeconfig, context), lambda client: survey(client, state_namespace))
    if output is Format.JSON:
        printing.print_json({"nodes": found.engine.nodes()})
    else:
        node_table.print_nodes(found.engine.nodes())


def crd() -> None:
    """Print the Queue CRD, for `kubectl apply -f -`."""
    print(QUEUE_CRD.read_text(), end="")


def _ask(login: "Login", question: Callable[["Client"], Awaitable[_Result]]) -> _Result:
    import uvloop

    from gangline.kube.client import Client
    from gangline.live.serve import first_contact

    async def ask() -> _Result:
        async with Client(login.load) as client:
            await first_contact(client)
            return await question(client)

    return uvloop.run(ask())
