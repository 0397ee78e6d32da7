"""What Volcano's JobFlow controller does next, and the status of a JobFlow and a JobTemplate."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from gangline.dialects.core.objects import Json, Metadata, Object, timestamp
from gangline.dialects.core.users import stamp_on
from gangline.dialects.schedulers.volcano.flows.objects import (
    FINISHED,
    JOB_FLOW,
    Flow,
    FlowObject,
    Remark,
    Step,
    TemplateObject,
    check_job,
    entries,
    owned_job,
    phase_of,
)
from gangline.dialects.schedulers.volcano.flows.patch import patched
from gangline.dialects.schedulers.volcano.spec import JobObject
from gangline.errors import InputError
from gangline.model.quantity import parse_duration

BY_FLOW = "volcano.sh/createdByJobFlow"
BY_TEMPLATE = "volcano.sh/createdByJobTemplate"

_LISTS = {
    "Pending": "pendingJobs",
    "Running": "runningJobs",
    "Failed": "failedJobs",
    "Completed": "completedJobs",
    "Terminated": "terminatedJobs",
}
_LONGEST_HISTORY = 32


def check_flow(flow: FlowObject) -> None:
    """Raises InputError if Volcano's webhook would refuse the JobFlow."""
    graph = {each.name: each.depends_on.targets for each in flow.spec.flows}
    if unknown := sorted({name for names in graph.values() for name in names} - graph.keys()):
        problem = f"its flows are not a DAG: one depends on {unknown[0]!r}, which is not defined"
        raise InputError(problem, value=unknown[0])
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = " then ".join(error.args[1])
        problem = f"its flows are not a DAG: they wait for each other, {cycle}"
        raise InputError(problem, value="dependsOn") from None


def job_name(flow: FlowObject, template: str) -> str:
    return f"{flow.metadata.name}-{template}"


def job_of(flow: FlowObject, part: Flow, template: TemplateObject) -> Json:
    """May raise InputError."""
    namespace = flow.metadata.namespace
    made_by = {BY_FLOW: flow.metadata.name, BY_TEMPLATE: part.name}
    marks = {key: f"{namespace}.{name}" for key, name in made_by.items()}
    spec = patched(template.spec, part.patch.job_spec)
    name = job_name(flow, part.name)
    notes = marks | stamp_on(flow.metadata)
    return owned_job(JOB_FLOW, flow, name, Metadata(labels=marks, annotations=notes), spec)


def due_parts(flow: FlowObject, jobs: Collection[Object]) -> list[Flow]:
    """The flows that have no job, and whose targets have all completed."""
    phases = _phases(flow, jobs)
    if _phase(flow, phases) not in ("Pending", "Running"):
        return []
    due = {
        part.name: part
        for part in flow.spec.flows
        if job_name(flow, part.name) not in phases
        and all(phases.get(job_name(flow, each)) == "Completed" for each in part.depends_on.targets)
    }
    return list(due.values())


def flow_step(
    flow: FlowObject, jobs: Collection[Object], templates: Mapping[str, TemplateObject]
) -> Step:
    """The next step, given the flow's own jobs, and such templates of its `due_parts` as exist."""
    step = Step()
    try:
        check_flow(flow)
    except InputError as error:
        step.remarks.append(Remark("InvalidFlow", f"No job is made: {error}"))
        return step
    for part in due_parts(flow, jobs):
        if not (template := templates.get(part.name)):
            said = f"The flow {part.name} waits, since there is no JobTemplate of its name"
            step.remarks.append(Remark("TemplateMissing", said))
            continue
        try:
            check_job(job := job_of(flow, part, template))
            step.create.append(job)
        except InputError as error:
            said = f"The JobTemplate {part.name} makes an invalid job: {error}"
            step.remarks.append(Remark("FailedCreate", said))
    if flow.spec.job_retain_policy == "delete" and _phase(flow, _phases(flow, jobs)) == "Succeed":
        step.tidy = [job for job in jobs if not job.metadata.deletion_timestamp]
    return step


def flow_status(flow: FlowObject, jobs: Collection[Object], now: float) -> Json:
    phases, records = _phases(flow, jobs), _records(flow)
    shown = flow.status.get("conditions")
    conditions = {k: v for k, v in shown.items() if k in phases} if isinstance(shown, dict) else {}
    for job in sorted(jobs, key=lambda job: (job.metadata.created, job.metadata.name)):
        name = job.metadata.name
        records[name] = _record(job, records.get(name, {}), now)
        conditions[name] = _condition(job)
    status: Json = {"jobStatusList": list(records.values()), "conditions": conditions}
    for name, phase in sorted(phases.items()):
        if phase not in ("Completing", "Terminating"):
            status.setdefault(_LISTS.get(phase, "unKnowJobs"), []).append(name)
    return _without_blanks(status) | {"state": {"phase": _phase(flow, phases)}}


def template_status(template: TemplateObject, jobs: Collection[Object]) -> Json:
    """The list is kept while its jobs are cleaned up, and written again when there is a new one."""
    names = sorted(job.metadata.name for job in jobs)
    shown = template.status.get("jobDependsOnList")
    is_news = not set(map(str, shown if isinstance(shown, list) else ())).issuperset(names)
    return {"jobDependsOnList": names} if is_news else template.status


def _records(flow: FlowObject) -> dict[str, Json]:
    return {str(each.get("name")): each for each in entries(flow.status.get("jobStatusList"))}


def _phases(flow: FlowObject, jobs: Collection[Object]) -> dict[str, str]:
    """Each job's phase. One that has ended counts after it is deleted, and so is not run again."""
    recorded = {name: each.get("state") for name, each in _records(flow).items()}
    ended = {name: str(phase) for name, phase in recorded.items() if phase in FINISHED}
    return ended | {job.metadata.name: phase_of(job) for job in jobs}


def _phase(flow: FlowObject, phases: Mapping[str, str]) -> str:
    state = flow.status.get("state")
    was = state.get("phase") if isinstance(state, dict) else ""
    if was in ("Succeed", "Failed", "Terminating"):
        return str(was)
    own = {phases.get(job_name(flow, part.name)) for part in flow.spec.flows}
    if own == {"Completed"}:
        return "Succeed"
    has_run = was == "Running" or not own.isdisjoint(("Running", "Completed"))
    if "Failed" in own or ("Terminated" in own and not has_run):
        return "Failed"
    return "Running" if has_run else "Pending"


def _record(job: Object, old: Json, now: float) -> Json:
    """The job's entry in `jobStatusList`, with the phases that it has been seen in."""
    phase, created = phase_of(job), job.metadata.created
    status = job.status if isinstance(job, JobObject) else {}
    history = entries(old.get("runningHistories"))
    if phase and (not history or history[-1].get("state") != phase):
        history[-1:] = [each | {"endTimestamp": timestamp(now)} for each in history[-1:]]
        history.append({"state": phase, "startTimestamp": timestamp(now)})
    record = {
        "name": job.metadata.name,
        "state": phase,
        "startTimestamp": timestamp(created),
        "restartCount": status.get("retryCount"),
        "runningHistories": history[-_LONGEST_HISTORY:],
    }
    with suppress(InputError):
        duration = parse_duration(str(status.get("runningDuration")))
        record["endTimestamp"] = timestamp(created + duration)
    return _without_blanks(record)


def _condition(job: Object) -> Json:
    status = job.status if isinstance(job, JobObject) else {}
    copied = {key: status.get(key) for key in ("runningDuration", "taskStatusCount")}
    own = {"phase": phase_of(job), "createTime": timestamp(job.metadata.created)}
    return _without_blanks(own | copied)


def _without_blanks(data: Mapping[str, object]) -> Json:
    return {key: value for key, value in data.items() if value}
