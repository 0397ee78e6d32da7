"""Puts questions about a cluster to `serve` or, if it does not answer, to a local engine."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar
from urllib.parse import quote

from gangline.client.finding import list_namespace
from gangline.client.session import Session, Unanswered
from gangline.client.why import as_stored
from gangline.dialects.core.objects import Json, timestamp
from gangline.dialects.core.pod_objects import PodObject
from gangline.inputs.tolerations import read_tolerations
from gangline.live.watch.snapshot import surveyed
from gangline.model import replace
from gangline.model.facts import Terms
from gangline.model.memory import TimeLimits
from gangline.model.submission import JobState
from gangline.views import free as room
from gangline.views import lookups
from gangline.views import overview as whole
from gangline.views import preview as trial
from gangline.views.jobs import Jobs, keyed_jobs, list_jobs
from gangline.views.slices import SliceOffer, slice_offers
from gangline.views.view import View

_Answer = TypeVar("_Answer")


async def jobs(session: Session, namespace: str, recent: float) -> Jobs:
    """The jobs of a namespace, or of all namespaces if `namespace` is empty."""
    route = f"namespaces/{namespace}/jobs" if namespace else "jobs"
    try:
        params = {"recent": f"{recent:.0f}"}
        return await _ask(session, route, Jobs, lambda v: list_jobs(v, namespace, recent), params)
    except Unanswered:
        if not namespace:
            raise
    return await _as_stored(session, namespace, recent)


async def free(session: Session, terms: Terms | None, taints: Sequence[str] = ()) -> room.Free:
    """`taints` are those that the job would tolerate, spelled as for `run --toleration`."""
    tolerations = read_tolerations(taints)
    params = {"sizes": "false"}
    if terms:
        params = {"queue": terms.queue, "preemptible": str(terms.preemptible).lower()}
        if terms.time_limit:
            params["time"] = f"{terms.time_limit:f}"
        if taints:
            params["tolerations"] = ",".join(taints)
    namespace = session.namespace
    route = f"namespaces/{namespace}/free"
    return await _ask(
        session, route, room.Free, lambda v: room.free(v, namespace, terms, tolerations), params
    )


async def preview(session: Session, job: Json, *, brief: bool) -> trial.Preview:
    def question(view: View) -> trial.Preview:
        return trial.preview(view, session.namespace, job, discreet=False, zone=None, brief=brief)

    route = f"namespaces/{session.namespace}/preview"
    params = {"brief": str(brief).lower(), "utcOffset": str(time.localtime().tm_gmtoff)}
    return await _ask(session, route, trial.Preview, question, params, job)


async def slices(session: Session) -> list[SliceOffer]:
    route = f"namespaces/{session.namespace}/slices"
    return await _ask(session, route, list[SliceOffer], slice_offers)


async def outcome(session: Session, name: str) -> lookups.Outcome:
    home = session.namespace
    route = f"namespaces/{home}/outcomes/{quote(name, safe='')}"
    return await _ask(session, route, lookups.Outcome, lambda v: lookups.outcome(v, home, name))


async def time_limits(session: Session, name: str) -> TimeLimits:
    home = session.namespace
    route = f"namespaces/{home}/time-limits/{quote(name, safe='')}"
    return await _ask(session, route, TimeLimits, lambda v: lookups.time_limits(v, home, name))


async def overview(session: Session) -> whole.Overview:
    return await _ask(session, "overview", whole.Overview, whole.overview)


async def _ask(
    session: Session,
    route: str,
    kind: type[_Answer],
    question: Callable[[View], _Answer],
    params: Mapping[str, str] | None = None,
    body: object = None,
) -> _Answer:
    try:
        return await session.ask(route, kind, params, body)
    except Unanswered as silence:
        with suppress(Unanswered):
            return question((await session.survey()).view())
        raise Unanswered(f"you may not read the whole cluster, and {silence}") from None


async def _as_stored(session: Session, namespace: str, recent: float) -> Jobs:
    """A namespace's jobs with the reasons that `serve` stored, for a user who sees no more."""
    listing = await list_namespace(session.client, namespace)
    found = surveyed(listing, None)
    view, reader = found.view(decide=False), found.reader
    listed = []
    for key, job in keyed_jobs(view, namespace, recent):
        if job.state is JobState.WAITING and job.reason != "PodsMissing":
            member = reader.first_member(key)
            pod = reader.unbound.get(member.pod.uid) if member else None
            pods: list[PodObject] = [pod] if pod else []
            answer = as_stored(job.name, [*filter(None, [reader.owner(key)]), *pods], pods)
            message = answer.cause or answer.message
            job = replace(
                job,
                reason=answer.reason,
                message=message,
                position=answer.position,
                estimate=answer.estimate,
            )
        listed.append(job)
    listed.sort(
        key=lambda job: (job.state.is_final, job.state is JobState.WAITING, job.position or 0)
    )
    return Jobs(listed, timestamp(view.now))
