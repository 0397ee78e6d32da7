"""Which waiting jobs a guarantee entitles to room, worked out from the pods alone."""

from tests.faults.census import GPU, gpus_of, used_on_nodes


def entitled(jobs, bound, setting):
    """The jobs within their guarantee that would fit if unprotected borrowed work were stopped."""
    for name, job in jobs.items():
        queue = job.pod.queue
        if queue not in setting.reclaiming or job.waiting < job.lacks:
            continue
        # Successes may be of a run that has since restarted, so all that could be needed count.
        needed = max(job.lacks, min(job.waiting, job.pod.minimum - job.running))
        if gpus_of(queue, jobs) + needed * job.pod.gpus > setting.guarantees[queue]:
            continue
        stopped = _borrowers(jobs, queue, setting.guarantees)
        used = used_on_nodes([pod for pod in bound if pod.job not in stopped])
        if sum(_room(job.pod, setting.node, used[node]) for node in setting.nodes) >= needed:
            yield name


def _borrowers(jobs, claimant, guarantees):
    """Jobs of other queues that could be stopped, each while its queue is above its guarantee."""
    left = dict(jobs)
    for name, job in jobs.items():
        queue = job.pod.queue
        is_open = queue != claimant and job.pod.preemptible != "false"
        if is_open and gpus_of(queue, left) > guarantees.get(queue, 0):
            del left[name]
    return jobs.keys() - left.keys()


def _room(pod, capacity, used):
    """How many such pods fit on a node."""
    counts = [(capacity[name] - used[name]) // each for name, each in pod.asks.items()]
    if pod.part:
        counts.append((capacity[GPU] - used[GPU]) * (1 // pod.part))
    return max(0, min(counts))
