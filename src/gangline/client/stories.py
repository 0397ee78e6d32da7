"""Fetches what outlives a job's pods: from `serve`, or else from where `serve` stores it."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from gangline.client.finding import Found
from gangline.client.session import Session
from gangline.dialects.reader.owners import ancestors
from gangline.errors import GanglineError
from gangline.kube.client import ApiError
from gangline.live.persist.kept_logs import load_logs
from gangline.live.persist.stories import SHARDS, StoryBook
from gangline.model.facts import GangKey
from gangline.model.story import KeptLogs, Story


class Subject(NamedTuple):
    """The name that a job's story goes by, and the UIDs that tell it from an earlier namesake."""

    namespace: str
    name: str
    uids: Collection[str]

    @classmethod
    def of(cls, job: Found, namespace: str) -> "Subject":
        objects = [*job.objects[:1], *job.named[:1]]
        tops = [above[-1].key for each in objects if (above := ancestors(each.metadata, job.store))]
        key = tops[0] if tops else None if job.dialect else job.gang
        uids = {"", *(each.metadata.uid for each in objects), *(each.uid for each in tops)}
        return cls(namespace, key.name if key else job.name, uids)

    def is_(self, key: GangKey) -> bool:
        return key.uid in self.uids


async def story_of(session: Session, subject: Subject) -> Story | None:
    stories = await _named(session, subject.namespace, subject.name)
    return _latest([each for each in stories if subject.is_(each.gang)])


async def story_of_gone(session: Session, namespace: str, text: str) -> Story | None:
    """The story of a job, given as NAME or KIND/NAME, that has ended and left no object behind."""
    stories = await _named(session, namespace, text.rpartition("/")[2])
    return _latest([each for each in stories if each.is_gone and each.outcome])


async def kept_logs(session: Session, subject: Subject) -> KeptLogs | None:
    """Raises GanglineError if neither `serve` nor the Secret can be read."""
    namespace, name, _ = subject
    try:
        route = f"namespaces/{namespace}/logs/{quote(name, safe='')}"
        kept = next(iter(await session.ask(route, list[KeptLogs])), None)
    except GanglineError as silence:
        home = session.server_address.state_namespace
        try:
            kept = await load_logs(session.client, home, namespace, name)
        except ApiError:
            raise silence from None
    return kept if kept and subject.is_(kept.gang) else None


async def _named(session: Session, namespace: str, name: str) -> list[Story]:
    with suppress(GanglineError):
        route = f"namespaces/{namespace}/stories/{quote(name, safe='')}"
        return await session.ask(route, list[Story])
    book = StoryBook(session.client, session.server_address.state_namespace)
    with suppress(ApiError):
        await book.load_shard(SHARDS.number_of(namespace, name))
    return book.named(namespace, name)


def _latest(stories: list[Story]) -> Story | None:
    return max(stories, key=lambda each: (not each.is_gone, each.latest), default=None)
