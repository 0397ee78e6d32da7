"""The log: as text, or as a JSON object on each line. Every decision can be traced in it."""

import json
import logging
from datetime import UTC, datetime
from itertools import count

from gangline.model.decisions import Admit, Bind, Decision, Evict, Stop, Wait
from gangline.model.facts import GangKey
from gangline.model.memory import Memory
from gangline.model.quantity import counted, format_duration

log = logging.getLogger(__name__)


def set_up_logging(*, as_json: bool, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Json() if as_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    logging.root.addHandler(handler)
    logging.getLogger("gangline").setLevel(logging.DEBUG if verbose or as_json else logging.INFO)


def about(gang: GangKey, **fields: object) -> dict[str, object]:
    """The `extra` of a log call about a gang, which becomes fields of the JSON line."""
    return {"fields": {"gang": str(gang), "kind": gang.kind, "uid": gang.uid, **fields}}


class DecisionLog:
    """Logs the engine's decisions, each under a number. A wait is logged once for each cause."""

    def __init__(self) -> None:
        self._numbers = count(1)
        self._reasons: dict[GangKey, str] = {}
        self._rests: dict[str, bool] = {}
        """Whether each node under suspicion rests, as it was last logged."""

    def forget(self, gang: GangKey) -> None:
        self._reasons.pop(gang, None)

    def note_suspicions(self, memory: Memory) -> None:
        """Log each node that is avoided or rested for its failures, and each that is no longer."""
        before, self._rests = self._rests, {each.node: each.rests for each in memory.suspicions}
        for each in memory.suspicions:
            if before.pop(each.node, None) != each.rests:
                effect = "gets no pods" if each.rests else "is the last choice"
                left = format_duration(max(1, round(each.until - memory.at)))
                log.warning(
                    "pods keep failing on node %s, so it %s for %s", each.node, effect, left
                )
        for name in before:
            log.info("node %s is used as any other again", name)

    def note(self, decision: Decision, term: int) -> None:
        if not log.isEnabledFor(logging.DEBUG) and not isinstance(decision, Stop | Evict):
            return
        gang = decision.gang
        known = self._reasons.pop(gang, None)
        own = {
            "decision": f"{term}.{next(self._numbers)}",
            "action": type(decision).__name__.lower(),
        }
        match decision:
            case Bind(_, placements, starts, queue=queue):
                nodes = {each.pod.name: each.node for each in placements}
                extra = about(gang, **own, queue=queue, starts=starts, pods=nodes)
                log.debug("binding %s of %s", counted(len(nodes), "pod"), gang, extra=extra)
            case Admit(_, pods):
                log.debug(
                    "admitting %s with %s", gang, counted(pods, "pod"), extra=about(gang, **own)
                )
            case Wait(_, reason):
                self._reasons[gang] = reason.code
                if reason.code != known:  # Only the code counts: a reason's numbers keep moving.
                    log.debug(
                        "%s waits: %s", gang, reason, extra=about(gang, **own, reason=reason.code)
                    )
            case Stop() | Evict():
                if isinstance(decision, Evict):
                    own["for"] = str(gang)
                for stop in decision.stops if isinstance(decision, Evict) else [decision]:
                    names = [pod.name for pod in stop.pods]
                    extra = about(stop.gang, **own, reason=stop.reason.code, pods=names)
                    log.info(
                        "stopping %s of %s: %s",
                        counted(len(names), "pod"),
                        stop.gang,
                        stop.reason,
                        extra=extra,
                    )


class _Json(logging.Formatter):
    """Formats a log record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "fields", {}))
