"""Where one gang stands and what it has been given, for those who write its status."""

from collections import Counter

from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.members import in_order
from gangline.engine.gangs.states import Running
from gangline.engine.quota.usage import charge_key, pod_charge, unplaced
from gangline.model.decisions import Assignment, Progress, Seat
from gangline.model.facts import Stage


def progress_of(gang: GangState) -> Progress:
    counts = Counter(pod.stage for pod in gang.members.pods.values())
    return Progress(
        gang.phase,
        gang.reason,
        tuple(in_order(gang.members.unplaced.values())),
        running=counts[Stage.RUNNING] + counts[Stage.READY],
        succeeded=counts[Stage.SUCCEEDED],
        failed=counts[Stage.FAILED],
        admitted=0 if gang.spec.quota_only else gang.admitted,
    )


def assignment_of(gang: GangState, ledger: Ledger) -> Assignment | None:
    """None unless the gang has started and is not being stopped."""
    if not isinstance(gang.state, Running):
        return None
    bookings = [*(ledger.bookings[uid] for uid in gang.members.placed), *gang.holds.on_nodes]
    seats = [
        Seat(
            each.pod.role,
            each.pod.shape.flavors,
            pod_charge(charge_key(each)),
            None if each.pod.shape.quota_of else each.node.spec,
            each.pod.uid,
        )
        for each in bookings
    ]
    seats += (
        Seat(pod.role, pod.shape.flavors, pod_charge(unplaced(pod.shape)), None, pod.uid)
        for pod in gang.holds.in_quota
    )
    is_quota_only = bool(gang.spec.quota_only)
    return Assignment(gang.terms.account.name, gang.state.started, tuple(seats), is_quota_only)
