"""Logs what a queue asks for that is not honoured to the letter."""

import logging

from gangline.dialects.core.objects import Kind, Object
from gangline.dialects.framework.notice import Level
from gangline.dialects.reader.notices import notices_on
from gangline.dialects.registry import QUEUE_KINDS

log = logging.getLogger(__name__)


class QueueWarnings:
    """Says each thing once."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def see(self, kind: Kind, item: Object) -> None:
        if kind in QUEUE_KINDS and type(item) is kind.fields:
            messages = {
                f"{kind.name} {item.metadata.name} {each.message}"
                for each in notices_on(kind, item)
                if each.level is not Level.NOTE
            }
            for message in sorted(messages - self._said):
                log.warning("%s", message)
            self._said |= messages
