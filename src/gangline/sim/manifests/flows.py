"""Volcano's CronJobs and JobFlows in files. Each stands for the jobs that it would make."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from graphlib import TopologicalSorter

from gangline.dialects.core.objects import Json, Kind, Metadata
from gangline.dialects.framework.notice import Level, Notice
from gangline.dialects.schedulers.volcano.flows.cron import check_cron
from gangline.dialects.schedulers.volcano.flows.flow import check_flow, job_name, job_of
from gangline.dialects.schedulers.volcano.flows.objects import (
    CRON_JOB,
    JOB_FLOW,
    JOB_TEMPLATE,
    CronObject,
    FlowObject,
    TemplateObject,
    check_job,
    owned_job,
)
from gangline.errors import InputError
from gangline.inputs.documents import Document
from gangline.sim.manifests.operator import FakeOperator

_FOLLOWS = "@follows"
"""The field of a flow's job that names the jobs which must complete first. No real one has it."""

_Blaming = Callable[[Document], AbstractContextManager[None]]
_Note = Callable[[Document, Notice], None]
_Templates = dict[tuple[str, str], tuple[Document, TemplateObject]]


class FlowOrder:
    """Keeps each job of a flow from making pods until the jobs that it depends on are complete."""

    def __init__(self, operators: Iterable[FakeOperator]) -> None:
        self._awaited = {
            each: {(each.owner.metadata.namespace, name) for name in names}
            for each in operators
            if isinstance(names := each.document.data.get(_FOLLOWS), frozenset)
        }

    def holds_back(self, operator: FakeOperator) -> bool:
        return bool(self._awaited.get(operator))

    def completed(self, operator: FakeOperator) -> list[FakeOperator]:
        """Returns the jobs that were waiting for this one."""
        if operator not in self._awaited:
            return []
        name = operator.owner.metadata.namespace, operator.owner.metadata.name
        followers = [each for each, names in self._awaited.items() if name in names]
        for each in followers:
            self._awaited[each].remove(name)
        return followers


def with_jobs_for_flows(
    documents: Iterable[Document], blaming: _Blaming, note: _Note
) -> Iterator[Document]:
    """The documents, with Jobs in the place of these kinds. A JobFlow's jobs come last."""
    flows: list[Document] = []
    templates: _Templates = {}
    for document in documents:
        if _is(document, JOB_FLOW):
            flows.append(document)
        elif _is(document, JOB_TEMPLATE):
            with blaming(document):
                template = document.convert(TemplateObject)
                templates[_home(template.metadata), template.metadata.name] = document, template
        elif _is(document, CRON_JOB):
            with blaming(document):
                yield _one_job(document)
        else:
            yield document
    unused = dict(templates)
    for document in flows:
        with blaming(document):
            flow = document.convert(FlowObject)
            for part in flow.spec.flows:
                unused.pop((_home(flow.metadata), part.name), None)
            yield from _jobs(document, flow, templates, note)
    for document, template in unused.values():
        with blaming(document):
            name = template.metadata.name
            check_job(owned_job(JOB_TEMPLATE, template, name, Metadata(), template.spec))
            note(document, Notice("makes no job: no JobFlow in the files uses it", "", Level.NOTE))


def _one_job(document: Document) -> Document:
    cron = document.convert(CronObject)
    check_cron(cron)
    template = cron.spec.job_template
    job = owned_job(
        CRON_JOB, cron, _name(document, cron.metadata), template.metadata, template.spec
    )
    return document.standing_for(job, ("spec", "jobTemplate", "spec"))


def _jobs(
    document: Document, flow: FlowObject, templates: _Templates, note: _Note
) -> Iterator[Document]:
    check_flow(flow)
    flow.metadata.name, namespace = _name(document, flow.metadata), _home(flow.metadata)
    parts, made = {part.name: part for part in flow.spec.flows}, set[str]()
    graph = {name: part.depends_on.targets for name, part in parts.items()}
    for name in TopologicalSorter(graph).static_order():
        if (namespace, name) not in templates:
            missing = f"needs more: JobTemplate {name} is not in the files"
            note(document, Notice(missing, name, Level.NOTE))
        elif made.issuperset(graph[name]):
            made.add(name)
            source, template = templates[namespace, name]
            job: Json = job_of(flow, parts[name], template)
            job[_FOLLOWS] = frozenset(job_name(flow, each) for each in graph[name])
            title = f"{source.title}, in {document.title}"
            yield replace(source, data=job, alias=title)


def _is(document: Document, kind: Kind) -> bool:
    data = document.data
    return (data.get("apiVersion"), data.get("kind")) == (kind.api_version, kind.name)


def _name(document: Document, meta: Metadata) -> str:
    if not (name := meta.name or document.data["metadata"].get("generateName")):
        raise InputError("it needs a metadata.name")
    return str(name).rstrip("-")


def _home(meta: Metadata) -> str:
    return meta.namespace or "default"
