"""Other projects' kinds in an arena. Their CRDs check nothing, and so cost the server little."""

from bench.arena import open_crd
from gangline.sandbox import crds


async def define(arena, kind):
    """With a status subresource, without which a scheduler's writes of status would fail."""
    scope = "Namespaced" if kind.namespaced else "Cluster"
    crd = open_crd(kind.api_version, kind.name, kind.plural, scope)
    crd["spec"]["versions"][0]["subresources"] = {"status": {}}
    await arena.client.post(crds.PATH, crd)


async def create(arena, kind, name, **fields):
    head = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}
    await arena.create_custom(kind.path("default" if kind.namespaced else ""), head | fields)
