"""The suggestion that a gang would start, if the jobs in its way could be moved."""

from gangline.engine.gangs.gang import GangState
from gangline.engine.moves.planner import MovePlanner
from gangline.model.explanation import MovableJobs


def movable_jobs(planner: MovePlanner, gang: GangState) -> MovableJobs | None:
    """The jobs to mark, proved by a plan. Only those of the gang's own namespace are named."""
    plans = (planner.plan(request, unmarked=True)[0] for request in gang.wants)
    plan = next(filter(None, plans), None)
    keys = [each.key for each in plan.places if not each.terms.movable] if plan else []
    own = sorted(key.name for key in keys if key.namespace == gang.key.namespace)
    return MovableJobs(tuple(own), len(keys) - len(own)) if keys else None
