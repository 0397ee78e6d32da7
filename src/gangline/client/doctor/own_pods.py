"""Whether Gangline can make the pods that keep shared cards, and those that ask for nodes."""

from collections.abc import AsyncIterator

from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Level, Verdict, note, ok, problem
from gangline.client.doctor.gpus import nodes_with_cards
from gangline.client.doctor.release import installed
from gangline.client.doctor.rights import account_of, spelled
from gangline.dialects.autoscaling.models import ModelLabels
from gangline.dialects.autoscaling.requests import PROVISIONING_REQUEST
from gangline.dialects.autoscaling.templates import pod_sets
from gangline.dialects.core.objects import PRIORITY_CLASS, Json, Object
from gangline.dialects.core.resource_quota import RESOURCE_QUOTA, QuotaObject
from gangline.dialects.core.runtime_class import RUNTIME_CLASS
from gangline.dialects.gpus.keeper import Slot, keeper_pod
from gangline.dialects.gpus.runtime import CLUSTER_POLICY
from gangline.kube.client import ApiError
from gangline.kube.rights import Right
from gangline.model.facts import Pod
from gangline.model.quantity import CPU, GPU, MEMORY, MIB
from gangline.model.shape import Shape, resources

_STATUS = {"fieldSelector": "metadata.name=cluster-autoscaler-status"}
# What a placeholder asks for where no node shows how large one can be.
_USUAL_NODE = {GPU: 8, CPU: 64_000, MEMORY: 512 * 1024 * MIB}
_BOUNDS = {part + name for part in ("", "requests.", "limits.") for name in _USUAL_NODE}
_NOT_ROOT = 65532


async def keepers(cluster: Cluster) -> AsyncIterator[Verdict]:
    release = await installed(cluster)
    image = cluster.settings.keeper_image or (release.container.image if release else "")
    if not image or (release and release.config.shadow):
        return
    nodes = await nodes_with_cards(cluster)
    if name := next((n.name for n in nodes if n.allocatable.get(GPU) and n.shares_gpus), ""):
        store = await cluster.store(PRIORITY_CLASS, RUNTIME_CLASS, CLUSTER_POLICY)
        user = (release and release.spec.security_context.run_as_user) or _NOT_ROOT
        keeper = keeper_pod(Slot(name, 0), image, user, store)
        yield await _admitted(cluster, keeper["spec"], "keepers, which parts of a GPU need")


async def autoscaling(cluster: Cluster) -> AsyncIterator[Verdict]:
    if await cluster.serves("karpenter.sh"):
        name = "Karpenter"
    elif await cluster.items("/api/v1/configmaps", Object, _STATUS):
        name = "cluster-autoscaler"
    else:
        return
    release = await installed(cluster)
    if not (release or cluster.saved) or (release and release.config.shadow):
        yield ok(f"{name} is here")
    elif release and not release.asks_for_nodes:
        yield note(f"{name} cannot tell what suspended jobs need; set `autoscaling.enabled`")
    else:
        yield await _placeholders(cluster)
        if lacking := spelled(await cluster.lacking(await _to_ask(cluster), account_of(release))):
            message = f"to ask {name} for nodes, and to keep them"
            if release:
                yield problem(f"{message}, Gangline lacks: {lacking}; set `autoscaling.enabled`")
            else:
                yield note(f"{message}, a `serve` with your rights lacks: {lacking}")
        else:
            yield ok(f"Gangline may ask {name} for nodes, and keep them")


async def _to_ask(cluster: Cluster) -> list[Right]:
    kinds = [("", "pods")]
    if await cluster.serves(PROVISIONING_REQUEST.api_version):
        kinds += [("", "podtemplates"), (PROVISIONING_REQUEST.group, PROVISIONING_REQUEST.plural)]
    own = [Right(verb, *kind, cluster.home) for kind in kinds for verb in ("create", "delete")]
    return [*own, Right("patch", "", "pods/status", cluster.home), Right("patch", "", "nodes")]


async def _placeholders(cluster: Cluster) -> Verdict:
    """A placeholder is as large as a job's pod, which may fill a node."""
    sizes = [n.allocatable for n in await nodes_with_cards(cluster) if n.allocatable.get(GPU)]
    largest = max(sizes, key=lambda each: each[GPU], default=_USUAL_NODE)
    shape = Shape(resources({name: largest.get(name, 0) for name in _USUAL_NODE}))
    ((template, _),) = pod_sets([Pod("", cluster.home, "", shape)], ModelLabels(()), "")
    verdict = await _admitted(cluster, template["spec"], "placeholders, which ask for nodes")
    if verdict.level is not Level.OK:
        return verdict
    for quota in await cluster.all(RESOURCE_QUOTA, QuotaObject):
        is_for_all = not (quota.spec.scopes or quota.spec.scope_selector.match_expressions)
        bounds = [name for name in quota.spec.hard if name in _BOUNDS]
        if quota.metadata.namespace == cluster.home and is_for_all and bounds:
            return note(
                f"the ResourceQuota {cluster.home}/{quota.metadata.name} bounds the {bounds[0]} of "
                "placeholders, and so how many nodes jobs can ask for; lift it"
            )
    return verdict


async def _admitted(cluster: Cluster, spec: Json, what: str) -> Verdict:
    pod = {"metadata": {"generateName": "gangline-doctor-"}, "spec": spec}
    if isinstance(answer := await cluster.dry_run(cluster.home, pod), ApiError):
        cause = str(answer).split(" is forbidden: ")[-1]
        return problem(
            f"{cluster.home} refuses {what}: {cause}; lift that, or give Gangline a namespace "
            "with no ResourceQuota or LimitRange"
        )
    return ok(f"{cluster.home} takes {what}")
