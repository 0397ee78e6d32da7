"""Submits a job, unless it could never start."""

from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from gangline.client import reading
from gangline.client.manifest import Bundle, bundle, matching
from gangline.client.session import Session, Unanswered
from gangline.client.spec import JobSpec
from gangline.dialects.core.objects import Json, Object
from gangline.dialects.jobs.job import JOB
from gangline.errors import GanglineError, ImpossibleError, InputError
from gangline.kube.client import ApiError, Client
from gangline.model import replace
from gangline.model.quantity import MEMORY, counted, format_amount
from gangline.views.free import Model
from gangline.views.preview import Preview

_BACKGROUND = {"propagationPolicy": "Background"}
_ABOUT_NODES = ("NeverFits", "TooLarge", "BeyondPools")


class Draft(NamedTuple):
    """A job that is ready to submit, with the GPU models that its defaults came from."""

    spec: JobSpec
    bundle: Bundle
    models: list[Model]
    blind: str = ""
    """Why the cluster could not be seen, if it could not."""


async def draft(session: Session, spec: JobSpec) -> Draft:
    try:
        models, blind = (await reading.free(session, None)).models, ""
    except Unanswered as error:
        models, blind = [], str(error)
    return Draft(spec, bundle(spec, session.namespace, models), models, blind)


async def judge(session: Session, made: Draft, *, brief: bool) -> Preview:
    """Preview a draft. If the job could never start, the message says why, and what would fit."""
    found = await reading.preview(session, made.bundle.job, brief=brief)
    if not found.impossible:
        return found
    answer = found.answer
    reason = f"{answer.cause}." if answer.cause else answer.message  # An older `serve` gives none.
    advice = _what_fits(made.spec, made.models) if answer.reason in _ABOUT_NODES else ""
    message = f"{answer.job} cannot run: {reason} {advice}".strip()
    return replace(found, answer=replace(answer, message=message))


async def submit(session: Session, made: Draft, *, force: bool = False) -> Preview | None:
    """Create the job, and return its preview. That is None if the cluster could not be seen."""
    expected = None if made.blind else await judge(session, made, brief=True)
    if expected and expected.impossible and not force:
        raise ImpossibleError(expected.answer.message)
    await _create(session.client, session.namespace, made.bundle)
    return expected


def _what_fits(spec: JobSpec, models: list[Model]) -> str:
    if not models:
        return "The cluster has no GPUs. If an autoscaler will add some, give --force."
    wanted = matching(spec, models)
    offers = []
    for each in wanted or models:
        pods = each.gpus // each.per_node
        memory = format_amount(MEMORY, each.memory * each.per_node)
        limits = ""
        if spec.cpu or spec.memory:
            limits = f" (and {each.cpu * each.per_node / 1000:g} CPUs and {memory})"
        size = f"{counted(pods, 'pod')} of {counted(each.per_node, 'GPU')}"
        offers.append(f"{size}{limits} on {each.model or 'its nodes'}")
    total = int(spec.pods * spec.gpus)
    same = [
        m for m in wanted if spec.gpus > m.per_node and not total % m.per_node and total <= m.gpus
    ]
    split = (
        f" The same GPUs would fit as --pods {total // same[0].per_node} --gpus {same[0].per_node}."
        if same
        else ""
    )
    without = " without --topology" if spec.topology else ""
    return f"The most that would fit{without} is {', or '.join(offers)}.{split}"


async def _create(client: Client, namespace: str, made: Bundle) -> None:
    """Create the Job and then its dependents. If one of those fails, delete the Job again."""
    created = msgspec.json.decode(await _post(client, JOB.path(namespace), made.job), type=Object)
    owner = {
        "apiVersion": JOB.api_version,
        "kind": JOB.name,
        "name": made.name,
        "uid": created.metadata.uid,
    }
    try:
        for item in made.dependents:
            path = f"/api/v1/namespaces/{namespace}/{item['kind'].lower()}s"
            await _post(
                client, path, item | {"metadata": item["metadata"] | {"ownerReferences": [owner]}}
            )
    except BaseException:
        with suppress(ApiError):
            await client.request("DELETE", JOB.path(namespace, made.name), _BACKGROUND)
        raise


async def _post(client: Client, path: str, item: Json) -> bytes:
    try:
        return await client.post(path, item)
    except ApiError as error:
        what = f"{item['kind']} {item['metadata']['name']}"
        if error.status == HTTPStatus.CONFLICT:
            raise GanglineError(f"there is a {what} already; choose another --name") from error
        if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
            raise InputError(f"Kubernetes refuses the {what}: {error}") from error
        raise
