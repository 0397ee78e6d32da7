"""A Job whose ranks start again together when one fails, since the others cannot go on alone."""

from collections.abc import Iterable

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, parse_timestamp, timestamp
from gangline.dialects.framework.suspend import suspension
from gangline.dialects.jobs.job import BatchJob, JobObject
from gangline.model.facts import Pod, Stage


def retry(job: JobObject, pods: Iterable[Pod], now: float, *, is_queued: bool) -> Json | None:
    """The patch that stops the Job, for now or for good, if a pod of its present try has failed."""
    notes = job.metadata.annotations
    batch = BatchJob()
    allowed = notes.get(keys.RETRIES, "")
    if not allowed.isdecimal() or len(allowed) > 9 or batch.is_over(job) or job.spec.suspend:
        return None
    # The annotation has the retries so far, and when the last try's youngest pod was created.
    done, _, moment = notes.get(keys.RETRIED, "0").partition(" ")
    present = [pod for pod in pods if pod.created > (parse_timestamp(moment) or 0)]
    if not any(pod.stage is Stage.FAILED and not pod.terminating for pod in present):
        return None
    if not done.isdecimal() or len(done) > 9 or int(done) >= int(allowed):
        return {"spec": {"backoffLimit": 0}} if job.spec.backoff_limit else None
    note = f"{int(done) + 1} {timestamp(max(pod.created for pod in present))}"
    patch: Json = suspension(batch, job, now, is_queued=is_queued, for_good=False) or {}
    patch["metadata"]["annotations"][keys.RETRIED] = note
    return patch
