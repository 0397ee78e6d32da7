"""Gangline, a GPU batch scheduler for Kubernetes.

The names in `__all__` here and in `gangline.workers` are the whole public Python interface.
Every other module is private, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gangline.client.api import Client, simulate
    from gangline.client.spec import JobSpec
    from gangline.dialects.status.why import Answer
    from gangline.errors import GanglineError, ImpossibleError, NotFoundError
    from gangline.model.submission import JobState
    from gangline.sim.report import Report
    from gangline.views.jobs import Job

__all__ = [
    "Answer",
    "Client",
    "GanglineError",
    "ImpossibleError",
    "Job",
    "JobSpec",
    "JobState",
    "NotFoundError",
    "Report",
    "__version__",
    "simulate",
]
__version__ = "0.1.0"

_HOMES = {
    "client.api": ("Client", "simulate"),
    "client.spec": ("JobSpec",),
    "dialects.status.why": ("Answer",),
    "errors": ("GanglineError", "ImpossibleError", "NotFoundError"),
    "model.submission": ("JobState",),
    "sim.report": ("Report",),
    "views.jobs": ("Job",),
}


def __getattr__(name: str) -> object:
    """Import a public name when it is first used, so that the command starts quickly."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
