"""Who may submit to a queue of queues.yaml, and how much each user or group may have of it."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from gangline.dialects.core.objects import Fields
from gangline.dialects.schedulers.yunikorn.config import Config, Limit, amounts
from gangline.model.queue_rules import GROUP, UserLimits
from gangline.model.quota import JOBS

NOBODY = "nobody"
_ALL = "*"


class User(Fields):
    """The JSON of the `user.info` annotation."""

    user: str = NOBODY
    groups: Annotated[tuple[str, ...], Meta(max_length=1024)] = ()

    @property
    def all_groups(self) -> tuple[str, ...]:
        """YuniKorn puts a user who has no group in a group of the same name."""
        return self.groups or (self.user,)


def may_submit(user: User, queue: str, config: Config) -> bool:
    """Whether an ACL of the queue, or of one above it, has the user. It need not exist yet."""
    if not config.has_acls:
        return True
    names = (queue.rsplit(".", cut)[0] for cut in range(queue.count(".") + 1))
    nodes = filter(None, map(config.nodes.get, names))
    return any(_allows(acl, user) for node in nodes for acl in (node.submitacl, node.adminacl))


def _allows(acl: str, user: User) -> bool:
    """An ACL is a list of users, and then after one space a list of groups."""
    users, _, groups = acl.partition(" ")
    if _ALL in (users, groups):
        return True
    named_users, named_groups = ({*each.split(",")} - {""} for each in (users, groups))
    return user.user in named_users or not named_groups.isdisjoint(user.all_groups)


def per_user(limits: Iterable[Limit]) -> dict[str, UserLimits]:
    """A queue's `limits`, in their order. May raise InputError."""
    found: dict[str, UserLimits] = {}
    for limit in limits:
        jobs = {JOBS: limit.maxapplications} if limit.maxapplications > 0 else {}
        own = UserLimits(amounts(limit.maxresources) | jobs)
        for name in (*limit.users, *(GROUP + each for each in limit.groups)):
            found.setdefault(name, own)
    return found
