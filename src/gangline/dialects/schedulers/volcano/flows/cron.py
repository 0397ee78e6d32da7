"""What Volcano's CronJob controller does next, and the status that it shows."""

import math
import re
from collections.abc import Collection
from datetime import datetime

from gangline.dialects.core.objects import Json, Metadata, Object, parse_timestamp, timestamp
from gangline.dialects.schedulers.volcano.flows.objects import (
    CRON_JOB,
    FINISHED,
    CronObject,
    Remark,
    Step,
    check_job,
    entries,
    owned_job,
    phase_of,
)
from gangline.dialects.schedulers.volcano.flows.schedule import (
    Calendar,
    Interval,
    parse_schedule,
    parse_zone,
)
from gangline.dialects.schedulers.volcano.spec import JOB, JobObject
from gangline.errors import InputError

SCHEDULED_AT = "volcano.sh/cronjob-scheduled-timestamp"

# A job's name adds a dash and up to ten digits, and must fit in a label.
_LONGEST_NAME = 52
_MANY_MISSED = 100


def check_cron(cron: CronObject) -> Calendar | Interval:
    """The CronJob's schedule. Raises InputError if Volcano's webhook would refuse the CronJob."""
    name = cron.metadata.name
    if len(name) > _LONGEST_NAME:
        problem = f"its name must be no more than {_LONGEST_NAME} characters, to fit in its jobs'"
        raise InputError(problem, value=name)
    return parse_schedule(cron.spec.schedule, parse_zone(cron.spec.time_zone))


def active_names(cron: CronObject) -> set[str]:
    """The jobs that the status lists. A watch may not have shown them yet."""
    names = (str(each.get("name")) for each in entries(cron.status.get("active")))
    return {
        name for name in names if re.fullmatch(rf"{re.escape(cron.metadata.name)}-[0-9]+", name)
    }


def cron_step(cron: CronObject, jobs: Collection[Object], now: float) -> Step:
    """The next step, given the jobs that the CronJob owns."""
    spec, listed = cron.spec, active_names(cron)
    step = Step()
    for phase, limit in (
        ("Completed", spec.successful_jobs_history_limit),
        ("Failed", spec.failed_jobs_history_limit),
    ):
        ended = sorted((job for job in jobs if phase_of(job) == phase), key=_age, reverse=True)
        step.tidy += (job for job in ended[limit:] if not job.metadata.deletion_timestamp)
    phases = {job.metadata.name: phase_of(job) for job in jobs}
    for name in sorted(listed):
        if name not in phases:
            step.remarks.append(Remark("StaleReference", f"The active job {name} no longer exists"))
        elif phases[name] in FINISHED:
            said = f"The job {name} is {phases[name]}"
            step.remarks.append(Remark("SawCompletedJob", said, is_warning=False))
    if not spec.suspend:
        try:
            _schedule(step, cron, jobs, now)
        except InputError as error:
            is_zone = error.value in (spec.time_zone, "timeZone")
            reason = "InvalidTimeZone" if is_zone else "InvalidSchedule"
            step.remarks.append(Remark(reason, f"No job is made: {error}"))
    return step


def cron_status(cron: CronObject, jobs: Collection[Object]) -> Json:
    successes = (
        job.state.get("lastTransitionTime")
        for job in jobs
        if isinstance(job, JobObject) and job.phase == "Completed"
    )
    times = {
        "lastScheduleTime": _last_scheduled(cron, jobs),
        "lastSuccessfulTime": _latest(cron.status.get("lastSuccessfulTime"), *successes),
    }
    status: Json = {name: timestamp(time) for name, time in times.items() if time}
    if active := _active(jobs):
        status["active"] = [_reference(job.metadata) for job in active]
    return status


def job_at(cron: CronObject, moment: float) -> Json:
    template = cron.spec.job_template
    local = datetime.fromtimestamp(round(moment), parse_zone(cron.spec.time_zone))
    notes = template.metadata.annotations | {SCHEDULED_AT: local.isoformat().replace("+00:00", "Z")}
    marks = Metadata(labels=template.metadata.labels, annotations=notes)
    name = f"{cron.metadata.name}-{round(moment) // 60}"
    return owned_job(CRON_JOB, cron, name, marks, template.spec)


def _schedule(step: Step, cron: CronObject, jobs: Collection[Object], now: float) -> None:
    """Add the job that is due, if any. Of several missed moments, only the last is made up for."""
    spec, schedule = cron.spec, check_cron(cron)
    last = _last_scheduled(cron, jobs)
    since = last or cron.metadata.created
    # A job is named after its minute, so a shorter interval still makes one job a minute.
    earliest = (last // 60 + 1) * 60 if last else since + 1
    step.alarm = schedule.following(since, max(now, earliest - 1))
    if step.alarm == math.inf:
        step.remarks.append(Remark("InvalidSchedule", f"No date ever matches {spec.schedule!r}"))
    if (due := schedule.latest(since, math.floor(now))) < earliest:
        return
    deadline, active = spec.starting_deadline_seconds, _active(jobs)
    if deadline is not None and math.floor(now) - due > deadline:
        said = f"The start at {timestamp(due)} was missed by more than startingDeadlineSeconds"
        step.remarks.append(Remark("MissSchedule", said))
        return
    if active and spec.concurrency_policy == "Forbid":
        said = f"No job is made while {active[0].metadata.name} is active"
        step.remarks.append(Remark("ForbidConcurrent", said))
        return
    job = job_at(cron, due)
    try:
        check_job(job)
    except InputError as error:
        step.remarks.append(Remark("FailedCreate", f"Its jobTemplate is invalid: {error}"))
        return
    if active and spec.concurrency_policy == "Replace":
        step.replace = active
        said = f"The job {job['metadata']['name']} replaces {active[0].metadata.name}"
        step.remarks.append(Remark("ReplaceConcurrent", said))
    if deadline is None and due - since > _MANY_MISSED * (step.alarm - due):
        said = f"Many starts were missed since {timestamp(since)}; only the last is made up for"
        step.remarks.append(Remark("TooManyMissedTimes", said))
    step.create.append(job)


def _last_scheduled(cron: CronObject, jobs: Collection[Object]) -> float:
    """The jobs count too, since a controller may die between making one and writing the status."""
    stamps = (job.metadata.annotations.get(SCHEDULED_AT) for job in jobs)
    return _latest(cron.status.get("lastScheduleTime"), *stamps)


def _latest(*stamps: object) -> float:
    return max((parse_timestamp(str(each)) or 0.0 for each in stamps), default=0.0)


def _active(jobs: Collection[Object]) -> list[Object]:
    return sorted((job for job in jobs if phase_of(job) not in FINISHED), key=_age)


def _age(job: Object) -> tuple[float, str]:
    return job.metadata.created, job.metadata.name


def _reference(job: Metadata) -> Json:
    identity = {"namespace": job.namespace, "name": job.name, "uid": job.uid}
    return {"apiVersion": JOB.api_version, "kind": JOB.name, **identity}
