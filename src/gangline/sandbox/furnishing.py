"""What a sandbox holds before its scheduler starts: CRDs, default objects, and the user's own."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from gangline.dialects.core.objects import PRIORITY_CLASS, Json
from gangline.dialects.schedulers.kai.priorities import CLASSES
from gangline.dialects.schedulers.volcano.queue import VolcanoQueue
from gangline.errors import GanglineError
from gangline.kube.client import APPLY_PATCH, ApiError, Client
from gangline.sandbox import control_plane, crds
from gangline.sandbox.joining import install_device_classes
from gangline.sandbox.tour import Kubectl

_VOLCANO_QUEUES = {
    "root": {"weight": 1, "reclaimable": False},
    "default": {"weight": 1, "reclaimable": True, "parent": "root"},
}
_APPLY = ("apply", "--server-side", "--force-conflicts", "-f")
_LONGEST_ERROR = 600


async def install_kinds(client: Client, definitions: Iterable[Json]) -> None:
    """Install the CRDs, of which the last of each name counts, and the classes that jobs name."""
    by_name = {each["metadata"]["name"]: each for each in definitions}
    async with asyncio.TaskGroup() as tasks:
        for name, crd in by_name.items():
            tasks.create_task(_install(client, name, crd))
    await install_device_classes(client)
    for name, value in CLASSES.items():
        await client.post(PRIORITY_CLASS.path(), {"metadata": {"name": name}, "value": value})
    await asyncio.gather(*(_until_served(client, *each) for each in by_name.items()))


async def add_volcano_queues(client: Client) -> None:
    """Make the queues that Volcano makes as it starts."""
    kind = VolcanoQueue.kind
    for name, spec in _VOLCANO_QUEUES.items():
        head = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}
        try:
            await client.post(kind.path(), head | {"spec": spec})
            await client.patch(f"{kind.path('', name)}/status", {"status": {"state": "Open"}})
        except ApiError as error:
            raise GanglineError(f"Volcano's queue {name}: {error}") from error


async def apply(kubectl: Kubectl, path: Path) -> None:
    try:
        await asyncio.to_thread(lambda: kubectl(*_APPLY, path))
    except GanglineError as error:
        raise GanglineError(f"{path}: {_one_line(error)}") from error


async def _install(client: Client, name: str, crd: Json) -> None:
    # With this field manager, `kubectl apply --server-side` can replace a CRD with upstream's.
    params = {"fieldManager": "kubectl"}
    try:
        await client.request("PATCH", f"{crds.PATH}/{name}", crd, APPLY_PATCH, params)
    except ApiError as error:
        raise GanglineError(f"the CRD {name} was refused: {_one_line(error)}") from error


async def _until_served(client: Client, name: str, crd: Json) -> None:
    spec = crd["spec"]
    version = next(each["name"] for each in spec["versions"] if each["served"])
    path = f"/apis/{spec['group']}/{version}/{spec['names']['plural']}"
    try:
        async with asyncio.timeout(60):
            await control_plane.until_served(client, path)
    except TimeoutError:
        raise GanglineError(
            f"the CRD {name} is not served; check that no other CRD has the same names"
        ) from None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:_LONGEST_ERROR]
