"""The manual's rules for moves, answered by trying everything."""

from tests.referee.rules import Demand, Referee, demands

MOST_MOVES = 2


def fault(cluster, job, gone, *, is_exact):
    """What is wrong with moving these pods for the job, if anything is."""
    moved = {pod.job for pod in gone}
    for each in moved:
        if not each.movable or each.moves >= MOST_MOVES:
            return f"{each.name} may not be moved"
        if not gone.issuperset(each.running) or each.is_damaged:
            return f"{each.name} does not move whole"
    if job.running:
        return f"{job.name} runs already"
    want = Demand(tuple(job.pods[: job.minimum]), 0) if job.suspended else demands(job)[0]
    leaving = {pod for pod in cluster.placed() if pod.leaving}
    if not _all_fit(cluster, [*want.pods, *gone], gone | leaving):
        return f"there is no room for {job.name} and all that move"
    referee = Referee(cluster)
    for each in moved if is_exact else ():
        rest = gone - set(each.running)
        if any(_fits(referee, want, models, rest) for models in referee.model_choices(want)):
            return f"{each.name} could have stayed"
    return None


def missed(cluster, want):
    """A job that could move alone into free room, and so let a waiting job of one pod start."""
    pod, *more = want.pods
    if more or want.job.running or any(queue.cap for queue in cluster.queues.values()):
        return None
    for job in cluster.jobs.values():
        if job.movable and job.moves < MOST_MOVES and len(job.running) == len(job.pods) == 1:
            (own,) = job.pods
            is_smaller = own.asks.get("gpu", 0) <= pod.asks.get("gpu", 0)
            is_plain = not (job.shuns or want.job.shuns)
            if is_smaller and is_plain and _all_fit(cluster, [pod, own], {own}):
                return job
    return None


def _fits(referee, want, models, gone):
    """Moved pods leave their room, and keep their quota."""
    return referee.fits(want, models, gone) and referee.has_quota(want)


def _all_fit(cluster, pods, gone):
    referee = Referee(cluster)

    def place(pods, placed):
        if not pods:
            return True
        pod, *rest = pods
        for node in cluster.nodes.values():
            after = placed | {pod: node.name}
            used = cluster.charge({p: name for p, name in after.items() if name == node.name})
            suits = not node.closed and pod.job.model in ("", node.model)
            has_room = suits and all(used[each] <= node.room[each] for each in pod.asks)
            if has_room and not referee.repels(pod, node, placed) and place(rest, after):
                return True
        return False

    return place(pods, {pod: name for pod, name in referee.placed.items() if pod not in gone})
