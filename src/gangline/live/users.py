"""The part of the webhooks' server that knows users: what it registers, and how it answers."""

import logging
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gangline.dialects.core.objects import Json
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.kueue.objects import CONTROLLER
from gangline.dialects.webhook.configuration import confined
from gangline.dialects.webhook.users import hooks
from gangline.dialects.webhook.users.asking import Write, is_anothers
from gangline.dialects.webhook.users.conditions import Claim
from gangline.dialects.webhook.users.stamping import stamped
from gangline.kube.client import ApiError, Client
from gangline.kube.identity import who_am_i

log = logging.getLogger(__name__)

STAMP, STAMP_VERIFIED, VERIFY = "/user", "/verified-user", "/verify"
"""The paths that are served."""


class Verification(NamedTuple):
    """The setting `verifyUsers`."""

    trusted: tuple[str, ...] = ()
    """The users, and the groups as `group:NAME`, whose writes are not verified."""


class Users:
    """Gives the entries of the webhooks that know users, by path."""

    def __init__(
        self,
        reader: Reader,
        verification: Verification | None,
        namespaces: Collection[str],
        home: str,
    ) -> None:
        self._reader, self._verification = reader, verification
        self._namespaces, self._home = namespaces, home
        self._own_user = ""

    async def is_ready(self, client: Client) -> bool:
        """Whether the entries can be given. The scheduler's own writes must not be verified."""
        if self._verification and not self._own_user:
            try:
                self._own_user = (await who_am_i(client)).username
            except ApiError as error:
                log.warning("users are not verified until we know our own: %s", error)
                return False
        return True

    def mutating(self, names: Sequence[str]) -> dict[str, list[Json]]:
        entries = {STAMP_VERIFIED: self._guarding(names, validates=False)}
        return entries | {STAMP: self._confined(hooks.stamping(self._claim(names)))}

    def validating(self, names: Sequence[str]) -> dict[str, list[Json]]:
        return {VERIFY: self._guarding(names, validates=True)}

    def stamped(self, write: Write, *, is_verified: bool) -> Json:
        if all(is_anothers(each, self._reader) for each in (write.new, write.old) if each):
            return write.new
        return stamped(write, self._reader, is_verified=is_verified)

    def _guarding(self, names: Sequence[str], *, validates: bool) -> list[Json]:
        if not (self._verification and self._own_user):
            return []
        trusted = {*self._verification.trusted, self._own_user}
        entries = hooks.guarding(self._claim(names), trusted, validates=validates)
        # Our own pods must never need us in order to start.
        return self._confined(entries, spared=self._home)

    def _claim(self, names: Sequence[str]) -> Claim:
        return Claim(names, CONTROLLER not in self._reader.store.other_schedulers)

    def _confined(self, entries: Iterable[Json], spared: str = "") -> list[Json]:
        return [confined(each, self._namespaces, spared) for each in entries]
