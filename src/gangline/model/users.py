"""People, as the API server knows them and as jobs name them."""

from typing import NamedTuple


class Person(NamedTuple):
    """A user or a service account, with its groups."""

    name: str
    groups: tuple[str, ...] = ()


def user_in(submitter: str, namespace: str) -> str:
    """The user in a job's `Terms.submitter`, or nothing if it has none.

    The submitter of a job in one of Kueue's queues is NAMESPACE/LOCAL-QUEUE/USER.
    """
    parts = submitter.split("/", 2)
    return parts[2] if len(parts) == 3 and parts[0] == namespace else submitter
