"""What `wait` and `extend` need to know of one job, and cannot read in its namespace."""

from msgspec import Struct

from gangline.model.facts import Gang, GangKey, Terms
from gangline.model.memory import TimeLimits
from gangline.model.start_conditions import JobEnding
from gangline.model.submission import Submission
from gangline.views.view import View


class Outcome(Struct, frozen=True):
    """What the scheduler knows of a job's ending, even once the job is deleted."""

    is_known: bool = False
    ending: JobEnding | None = None


def outcome(view: View, namespace: str, name: str) -> Outcome:
    assert view.reader
    outcomes = view.reader.dependencies.outcomes
    return Outcome(outcomes.is_known((namespace, name)), outcomes.ending((namespace, name)))


def time_limits(view: View, namespace: str, name: str) -> TimeLimits:
    """The default and the longest time limit in the job's queue."""
    queue = ""
    for record in view.records:
        if isinstance(record, Gang) and (record.sweep or record.key)[:2] == (namespace, name):
            return view.engine.time_limits(record)
        if isinstance(record, Submission) and record.key[:2] == (namespace, name):
            queue = record.queue
    return view.engine.time_limits(Gang(GangKey(namespace, name), terms=Terms(queue)))
