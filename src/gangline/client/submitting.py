"""Submits a job, unless it could never start."""

import asyncio
from collections import Counter
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

from gangline.client import creating, hints, reading
from gangline.client.finding import find
from gangline.client.manifest import Bundle, bundle, matching
from gangline.client.session import Session, Unanswered
from gangline.client.spec import JobSpec
from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Object
from gangline.dialects.core.users import user_of
from gangline.dialects.jobs.job import JOB, BatchJob
from gangline.dialects.native.start_conditions import ANNOTATIONS
from gangline.dialects.reader.outcomes import ending_of_job
from gangline.errors import GanglineError, ImpossibleError, NotFoundError
from gangline.kube.client import ApiError
from gangline.live.watch.lists import list_objects
from gangline.model import replace
from gangline.model.blockers import DependencyMissing, QueueMissing
from gangline.model.quantity import MEMORY, counted, format_amount
from gangline.views.free import Model
from gangline.views.preview import Preview
from gangline.views.slices import SliceOffer

_ABOUT_NODES = ("NeverFits", "TooLarge", "BeyondPools")
_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
# `serve` hears of a job a moment after it is submitted, so it is asked again about a new one.
_TRIES, _PAUSE = 10, 0.2


class Draft(NamedTuple):
    """A job that is ready to submit, with the GPU models that its defaults came from."""

    spec: JobSpec
    bundle: Bundle
    models: list[Model]
    blind: str = ""
    """Why the cluster could not be seen, if it could not."""
    lacks: str = ""
    """That the cluster has none of the slices that the job asks for, if so."""


class Submitted(NamedTuple):
    """What to tell of a job that has been submitted, or could be."""

    expected: Preview | None
    """None if the cluster could not be seen."""
    replaces: bool = False
    """Whether it takes the place of an ended job of the same name."""
    unchecked: tuple[str, ...] = ()
    """The Secrets that the caller may not look up."""


async def draft(session: Session, spec: JobSpec, *, is_own: bool = True) -> Draft:
    """Unless `is_own`, the job names no user, and so will be the job of whoever applies it."""
    try:
        models, blind = (await reading.free(session, None)).models, ""
        offers = await reading.slices(session) if spec.is_sliced else []
    except Unanswered as error:
        models, offers, blind = [], [], str(error)
    suitable = suitable_slices(spec, offers)
    made = bundle(spec, session.namespace, models, suitable)
    if is_own:
        made.job["metadata"]["annotations"] |= await creating.own_stamp(session)
    lacks = _lack_of_slices(spec, offers) if spec.is_sliced and not (suitable or blind) else ""
    return Draft(spec, made, models, blind, lacks)


async def rehearse(session: Session, made: Draft, *, force: bool = False) -> Submitted:
    """Raise whatever `submit` would, and create nothing."""
    namesake = await _ended_namesake(session, made.bundle)
    unchecked = () if force else await _check_secrets(session, made)
    expected = await judge(session, made, brief=False)
    if expected.impossible and not force:
        raise ImpossibleError(expected.answer.message)
    await creating.rehearse(session, made.bundle, replacing=namesake)
    return Submitted(expected, bool(namesake), unchecked)


async def submit(session: Session, made: Draft, *, force: bool = False) -> Submitted:
    namesake = await _ended_namesake(session, made.bundle)
    unchecked = () if force else await _check_secrets(session, made)
    expected = None if made.blind else await judge(session, made, brief=True)
    if expected and expected.impossible and not force:
        raise ImpossibleError(expected.answer.message)
    await creating.create(session, made.bundle, replacing=namesake)
    return Submitted(expected, bool(namesake), unchecked)


async def judge(session: Session, made: Draft, *, brief: bool) -> Preview:
    """Preview a draft. If the job could never start, the message says why, and what would fit."""
    found = await _preview(session, made, brief=brief)
    if not (found.impossible or made.lacks):
        return found
    answer = found.answer
    reason = f"{answer.cause}." if answer.cause else answer.message  # An older `serve` gives none.
    is_of_whole_gpus = answer.reason in _ABOUT_NODES and not made.spec.is_sliced
    advice = _what_fits(made.spec, made.models) if is_of_whole_gpus else ""
    if answer.reason == QueueMissing.__name__ and made.spec.queue:
        advice = "Choose another with --queue, and add --save-defaults if you saved this one."
    message = f"{answer.job} cannot run: {made.lacks or reason} {advice}".strip()
    return replace(found, impossible=True, answer=replace(answer, message=message))


async def _preview(session: Session, made: Draft, *, brief: bool) -> Preview:
    job = made.bundle.job
    notes = job["metadata"]["annotations"]
    if not notes.keys().isdisjoint(ANNOTATIONS):
        # A job that waits for another is not tried on the nodes, and may not fit them either.
        unbound = {key: value for key, value in notes.items() if key not in ANNOTATIONS}
        plain: Json = job | {"metadata": job["metadata"] | {"annotations": unbound}}
        if (found := await reading.preview(session, plain, brief=True)).impossible:
            return found
    for _ in range(_TRIES):
        found = await reading.preview(session, job, brief=brief)
        if found.answer.reason != DependencyMissing.__name__ or not await _all_exist(session, made):
            break
        await asyncio.sleep(_PAUSE)
    return found


async def _all_exist(session: Session, made: Draft) -> bool:
    """Whether each job that the draft depends on exists, or has an outcome that is remembered."""
    for name in (name for text in made.spec.prerequisites.values() for name in text.split(",")):
        if not (await reading.outcome(session, name)).is_known:
            try:
                await find(session.client, session.namespace, name)
            except NotFoundError:
                return False
    return True


async def _ended_namesake(session: Session, made: Bundle) -> Object | None:
    """The caller's own ended Job of this name. Raises if any other Job has the name."""
    named = {"fieldSelector": f"metadata.name={made.name}"}
    try:
        found = await list_objects(session.client, JOB, session.namespace, params=named)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return None  # Creating the Job will tell.
    if not found:
        return None
    taken, user = f"there is a Job {made.name} already", user_of(found[0].metadata)
    if user != made.job["metadata"]["annotations"].get(keys.USER, ""):
        raise GanglineError(f"{taken}, which is not yours; choose another --name")
    if not ending_of_job(BatchJob(), found[0]):
        cancel = hints.gangline(session.access, "cancel", f"job.batch/{made.name}")
        raise GanglineError(f"{taken}; choose another --name, or end it with: {cancel}")
    return found[0]


async def _check_secrets(session: Session, made: Draft) -> tuple[str, ...]:
    """Raise if a Secret is missing, since its pods would hold their GPUs and never start.

    Returns the names of those that the caller may not look up.
    """
    unchecked = []
    for name in dict.fromkeys(each.partition(":")[0] for each in made.spec.secrets):
        path = f"/api/v1/namespaces/{session.namespace}/secrets/{quote(name, safe='')}"
        try:
            await session.client.request("GET", path, headers=_ONLY_METADATA)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise ImpossibleError(
                    f"{made.bundle.name} cannot run: there is no Secret {name} in namespace "
                    f"{session.namespace}."
                ) from error
            unchecked.append(name)
    return tuple(unchecked)


def suitable_slices(spec: JobSpec, offers: list[SliceOffer]) -> list[SliceOffer]:
    """The slices that the job can use. A pod names one resource, so the most plentiful wins."""
    profile = (spec.mig or "").replace("+", ".")
    found = [each for each in matching(spec, offers) if each.profile.replace("+", ".") == profile]
    totals = Counter[str]()
    for each in found:
        totals[each.resource] += each.total
    return [each for each in found if each.resource == totals.most_common(1)[0][0]]


def _lack_of_slices(spec: JobSpec, offers: list[SliceOffer]) -> str:
    wanted = f"the MIG profile {spec.mig}" if spec.mig else "time slices"
    of_model = f" of {spec.models}" if spec.models else ""
    flags = dict.fromkeys(
        f"{f'--mig {each.profile}' if each.profile else '--slice'} on {each.model or 'its nodes'}"
        for each in offers
    )
    others = f" The cluster has {', and '.join(flags)}." if flags else ""
    return f"no node has {wanted}{of_model}.{others}"


def _what_fits(spec: JobSpec, models: list[Model]) -> str:
    if not models:
        return "The cluster has no GPUs. If an autoscaler will add some, give --force."
    wanted = matching(spec, models)
    offers = []
    for each in wanted or models:
        pods = each.working // each.per_node
        memory = format_amount(MEMORY, each.memory * each.per_node)
        limits = ""
        if spec.cpu or spec.memory:
            limits = f" (and {each.cpu * each.per_node / 1000:g} CPUs and {memory})"
        size = f"{counted(pods, 'pod')} of {counted(each.per_node, 'GPU')}"
        offers.append(f"{size}{limits} on {each.model or 'its nodes'}")
    total = int(spec.pods * spec.gpus)
    same = [
        m
        for m in wanted
        if spec.gpus > m.per_node and not total % m.per_node and total <= m.working
    ]
    split = (
        f" The same GPUs would fit as --pods {total // same[0].per_node} --gpus {same[0].per_node}."
        if same
        else ""
    )
    without = " without --topology" if spec.topology else ""
    return f"The most that would fit{without} is {', or '.join(offers)}.{split}"
