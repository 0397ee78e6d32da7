"""Volcano's CronJobs, JobFlows and JobTemplates, whose jobs have one small pod."""

from tests.support.jobs import task
from tests.support.manifests import resource


def cron_job(name, schedule="* * * * *", **spec):
    spec = {"schedule": schedule, "jobTemplate": {"spec": {"tasks": [task("w", 1)]}}, **spec}
    return resource("batch.volcano.sh/v1alpha1", "CronJob", name, spec=spec)


def job_template(name, duration="1h", **spec):
    spec = {"tasks": [task("w", 1, duration=duration)], **spec}
    return resource("flow.volcano.sh/v1alpha1", "JobTemplate", name, spec=spec)


def job_flow(name, retain="retain", **targets):
    """Each flow's name is one letter, so that its targets can be a string."""
    flows = [{"name": each, "dependsOn": {"targets": [*own]}} for each, own in targets.items()]
    spec = {"flows": flows, "jobRetainPolicy": retain}
    return resource("flow.volcano.sh/v1alpha1", "JobFlow", name, spec=spec)
