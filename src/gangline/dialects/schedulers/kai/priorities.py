"""KAI's priorities, which also say whether a job may be evicted."""

from msgspec.structs import replace

from gangline.dialects.core.parsing import one_of
from gangline.dialects.core.store import Store
from gangline.model.facts import Gang

CLASSES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
"""The priority classes that KAI installs."""

_PROTECTED_FROM = 100


def prioritised(gang: Gang, name: str, preemptibility: str, store: Store) -> Gang:
    """The gang with the named class's priority, and whether that makes it preemptible.

    A class that does not exist counts as `train`, as it does in KAI.
    """
    found = store.priority_class(name)
    priority = found.value if found else CLASSES.get(name, CLASSES["train"])
    choices = {"preemptible": True, "non-preemptible": False, "": priority < _PROTECTED_FROM}
    terms = gang.terms
    if terms.preemptible is None:
        terms = replace(terms, preemptible=one_of(choices, preemptibility))
    return replace(gang, priority=priority, terms=terms)
