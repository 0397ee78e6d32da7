"""What the user may do, and what `serve` may."""

from collections.abc import AsyncIterator, Iterable

from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Verdict, note, ok, problem
from gangline.client.doctor.release import NAME, Release, installed
from gangline.dialects.core.runtime_class import RUNTIME_CLASS
from gangline.dialects.dra.objects import RESOURCE_CLAIM
from gangline.dialects.gpus.runtime import CLUSTER_POLICY
from gangline.dialects.registry import KINDS
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.webhook.volcano import VALIDATING
from gangline.kube.rights import Right

_TO_SUBMIT = (
    Right("create", "batch", "jobs"),
    Right("list", "batch", "jobs"),
    Right("delete", "batch", "jobs"),
    Right("create", "", "services"),
    Right("create", "", "configmaps"),
    Right("list", "", "pods"),
    Right("get", "", "pods/log"),
    Right("create", "", "pods/exec"),
)
_TO_SERVE = (
    Right("watch", "", "pods"),
    Right("watch", "", "nodes"),
    Right("watch", "batch", "jobs"),
    Right("create", "", "pods/binding"),
    Right("create", "", "pods/eviction"),
    Right("create", "", "events"),
    Right("patch", "", "pods/status"),
    Right("patch", "batch", "jobs"),
)
_TO_ALLOCATE = Right("update", RESOURCE_CLAIM.group, "resourceclaims/binding")
_ALLOCATING_IS_GUARDED_FROM = 36
_TO_VALIDATE = Right("patch", VALIDATING.group, VALIDATING.plural, name=NAME)
# `serve` goes on without these kinds. Each has its API version, and what is then lost.
_EXTRAS = (
    (RUNTIME_CLASS.api_version, RUNTIME_CLASS.plural, "shares may get no runtime class"),
    (CLUSTER_POLICY.api_version, CLUSTER_POLICY.plural, "it cannot tell how a share gets its card"),
    ("v1", "limitranges", "it may count templates without their default requests"),
)


def spelled(rights: Iterable[Right]) -> str:
    return ", ".join(f"{each.verb} {each.resource}" for each in rights)


def account_of(release: Release | None) -> str:
    """The service account of `serve`. With no chart it is empty, and stands for the user."""
    return NAME if release else ""


async def of_the_user(cluster: Cluster) -> AsyncIterator[Verdict]:
    namespace = cluster.session.namespace
    for purpose, wanted in (
        ("read the cluster", [Right("list", k.group, k.plural) for k in KINDS if not k.optional]),
        (f"run jobs in {namespace}", [each._replace(namespace=namespace) for each in _TO_SUBMIT]),
        ("run `serve`", _TO_SERVE),
    ):
        lacking = spelled(await cluster.lacking(wanted))
        yield note(f"to {purpose} you lack: {lacking}") if lacking else ok(f"you may {purpose}")


async def of_serve(cluster: Cluster) -> AsyncIterator[Verdict]:
    """The rights that `serve` starts without, and that a role from an older chart lacks."""
    release = await installed(cluster)
    account = account_of(release)
    who = "Gangline's service account" if release else "a `serve` with your rights"
    cure = "upgrade the chart, or grant that" if release else "the chart grants that"
    for version, plural, loss in _EXTRAS:
        wanted = [Right(verb, version.rpartition("/")[0], plural) for verb in ("list", "watch")]
        if await cluster.serves(version) and (lacking := await cluster.lacking(wanted, account)):
            message = f"{who} may not {spelled(lacking)}, so {loss}; {cure}"
            yield problem(message) if release else note(message)
    names = release.config.scheduler_names if release and release.has_webhook else ()
    if Volcano.scheduler_name in (names or ()) and await cluster.lacking([_TO_VALIDATE], account):
        loss = "invalid Volcano Jobs and Queues are not refused"
        yield problem(f"{who} may not {spelled([_TO_VALIDATE])}, so {loss}; {cure}")
    allocates = await cluster.serves(*RESOURCE_CLAIM.versions)
    if release and release.config.shadow:
        allocates = False
    if allocates and await cluster.lacking([_TO_ALLOCATE], account):
        message = (
            f"{who} may not {spelled([_TO_ALLOCATE])}, without which Kubernetes "
            f"1.{_ALLOCATING_IS_GUARDED_FROM} and later refuse to allocate a claim; {cure}"
        )
        is_needed = (await cluster.version()).number >= _ALLOCATING_IS_GUARDED_FROM
        yield problem(message) if release and is_needed else note(message)
