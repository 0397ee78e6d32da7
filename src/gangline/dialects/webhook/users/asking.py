"""A request to write an object, and what follows from who sends it."""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Metadata
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.users import stamp_on
from gangline.dialects.reader.reader import Reader
from gangline.dialects.reader.users import stamp_above
from gangline.dialects.registry import JOB_KINDS
from gangline.dialects.schedulers.kueue.labels import local_queue_of
from gangline.dialects.webhook.users.kinds import OPAQUE, kind_in
from gangline.dialects.webhook.users.writing import metadata_in, said_in
from gangline.errors import InputError
from gangline.model.users import Person

SERVICE_ACCOUNT = "system:serviceaccount:"


class Write(NamedTuple):
    """A creation or an edit. Neither object has null fields, and the new one has its namespace."""

    sender: Person
    new: Json
    old: Json | None = None

    @property
    def is_by_outside_account(self) -> bool:
        """Whether the sender is a service account that the namespace's people cannot act as."""
        name, namespace = self.sender.name, self.new["metadata"]["namespace"]
        is_local = name.startswith(f"{SERVICE_ACCOUNT}{namespace}:")
        return name.startswith(SERVICE_ACCOUNT) and not is_local

    @property
    def is_by_maker(self) -> bool:
        """Whether the sender may be making the object for another, as an operator or a driver does.

        Anyone can name an owner, so the owner alone tells nothing.
        """
        owner = metadata_in(self.new).controller
        is_drivers = self.new.get("kind") == POD.name and owner and owner.kind == POD.name
        is_account = self.sender.name.startswith(SERVICE_ACCOUNT)
        return self.is_by_outside_account or bool(is_account and is_drivers)


def stamp_of_maker(meta: Metadata, reader: Reader) -> dict[str, str]:
    """The user of the job above the object, or of the pod that has made it."""
    if stamp := stamp_above(meta, reader.store):
        return stamp
    if not (owner := meta.controller) or owner.kind != POD.name:
        return {}
    for each in reader.members_by(POD, Metadata(uid=owner.uid)):
        if (each.pod.uid, each.pod.namespace) == (owner.uid, meta.namespace):
            return stamp_above(each.meta, reader.store) or stamp_on(each.meta)
    return {}


def is_anothers(item: Json, reader: Reader) -> bool:
    """Whether the object is another scheduler's job, which the API server could not tell."""
    kind = kind_in(item)
    if not kind or kind not in OPAQUE or local_queue_of(metadata_in(item), reader.store):
        return False
    if any(place.key in (keys.USER, keys.QUEUE) for place in said_in(item)):
        return False
    with suppress(InputError, msgspec.ValidationError):
        job = msgspec.convert(item, kind.fields)
        sets = JOB_KINDS[kind.group, kind.name].outline(job, reader.store).sets
        return not any(reader.serves(each.template.spec.scheduler_name) for each in sets)
    return True
