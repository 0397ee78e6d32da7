"""Asks `serve` for a report of usage. Only it has the history."""

from collections.abc import Sequence

from gangline.client.session import Session, Unanswered
from gangline.views.usage import Usage


async def usage(
    session: Session, namespace: str, since: float | None, until: float | None, by: Sequence[str]
) -> Usage:
    """The usage of a namespace, or of all namespaces if `namespace` is empty."""
    times = {"since": since, "until": until}
    params = {name: repr(max(0.0, time)) for name, time in times.items() if time is not None}
    route = f"namespaces/{namespace}/usage" if namespace else "usage"
    try:
        return await session.ask(route, Usage, params | {"by": ",".join(by)})
    except Unanswered as silence:
        raise Unanswered(f"{silence}. Without it, name a folder of history") from None
