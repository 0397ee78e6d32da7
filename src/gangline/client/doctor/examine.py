"""Makes every check, and puts their findings in order."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeAlias

import msgspec
from msgspec import Struct

from gangline.client.doctor import (
    certificate,
    chart,
    gpus,
    kinds,
    leftovers,
    neighbours,
    network,
    own_pods,
    rights,
)
from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Level, Unchecked, Verdict, note
from gangline.client.session import Session
from gangline.kube.client import ApiError

_Check: TypeAlias = Callable[[Cluster], AsyncIterator[Verdict]]

_CHECKS: tuple[tuple[str, _Check], ...] = (
    ("versions", kinds.versions),
    ("rights", rights.of_the_user),
    ("rights", rights.of_serve),
    ("chart", chart.pods),
    ("callers", chart.callers),
    ("lease", chart.flow_schema),
    ("bypass", chart.bypass),
    ("proxy", network.own_proxy),
    ("proxy", network.pods_proxy),
    ("network", network.api_port),
    ("network", network.webhook_port),
    ("certificate", certificate.agreement),
    ("schedulers", neighbours.schedulers),
    ("Kueue", neighbours.kueue),
    ("operators", neighbours.operators),
    ("CRDs", kinds.served),
    ("conversion", kinds.conversion),
    ("GPUs", gpus.cards),
    ("DRA", gpus.plain_requests),
    ("sharing", gpus.runtime),
    ("taints", gpus.taints),
    ("keepers", own_pods.keepers),
    ("autoscaler", own_pods.autoscaling),
    ("groups", leftovers.groups),
    ("finalizers", leftovers.finalizers),
    ("jobs", leftovers.of_gangline),
    ("webhooks", leftovers.webhooks),
)


class Finding(Struct, frozen=True):
    """One row of `doctor`'s report."""

    topic: str
    level: Level
    message: str


async def examine(session: Session) -> list[Finding]:
    cluster = Cluster(session)
    await cluster.load()
    reports = await asyncio.gather(*(_made(topic, check(cluster)) for topic, check in _CHECKS))
    return list(dict.fromkeys(finding for report in reports for finding in report))


async def _made(topic: str, check: AsyncIterator[Verdict]) -> list[Finding]:
    """The check's findings, which end with a note if it could not be finished."""
    findings = []
    try:
        async for verdict in check:
            findings.append(Finding(topic, *verdict))
    except (ApiError, Unchecked, msgspec.DecodeError) as error:
        findings.append(Finding(topic, *note(f"not checked: {error}")))
    return findings
