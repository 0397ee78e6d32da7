"""What Volcano's webhooks refuse in a CronJob or a JobFlow. They do not see JobTemplates."""

from gangline.dialects.core.limits import check_depth
from gangline.dialects.core.objects import Json
from gangline.dialects.core.parsing import read_as
from gangline.dialects.schedulers.volcano.flows.cron import check_cron
from gangline.dialects.schedulers.volcano.flows.flow import check_flow
from gangline.dialects.schedulers.volcano.flows.objects import (
    CRON_JOB,
    JOB_FLOW,
    CronObject,
    FlowObject,
)
from gangline.errors import InputError

CHECKED_KINDS = (CRON_JOB, JOB_FLOW)
"""The kinds that are checked, both when they are created and when they are updated."""


def refusal(data: Json) -> str:
    """Why the object is refused. It is empty if the object is sound, or of another kind."""
    kind = data.get("apiVersion"), data.get("kind")
    try:
        if kind == (CRON_JOB.api_version, CRON_JOB.name):
            check_depth(data.get("spec"))
            check_cron(read_as(data, CronObject))
        elif kind == (JOB_FLOW.api_version, JOB_FLOW.name):
            check_depth(data.get("spec"))
            check_flow(read_as(data, FlowObject))
    except InputError as error:
        return str(error)
    return ""
