"""Holds: the room kept for a started gang's pods until they can be bound."""

from collections.abc import Callable
from operator import attrgetter

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.missing_pods import MissingPods
from gangline.engine.placement.batch import batches_of
from gangline.engine.placement.fill import fill
from gangline.engine.placement.search import place
from gangline.model.facts import Pod

_LIKENESSES = attrgetter("rank"), attrgetter("shape"), attrgetter("role")


def redeem(
    cluster: Cluster,
    state: GangState,
    lack: MissingPods,
    accepts: Callable[[list[Booking]], bool] = lambda _: True,
) -> list[Booking] | None:
    """Book all that the gang lacks, starting from its holds. If that works, it has none left."""
    pairs, loose = _match(cluster, state, lack.pods + lack.absent)
    with cluster.trial() as trial:
        bookings: list[Booking] = []
        for pod, held in pairs:
            if redeemed := _redeem(cluster, pod, held):
                bookings.append(redeemed)
            else:
                loose.append(pod)
        rest = place(cluster, batches_of(cluster, loose))
        if rest is None or not accepts(bookings + rest):
            return None
        trial.keep()
        state.holds = []
        return bookings + rest


def hold(cluster: Cluster, state: GangState, lack: MissingPods) -> tuple[list[Pod], list[Pod]]:
    """Hold what room there is. Returns the pods that got none, and those that outgrew theirs."""
    pairs, unheld = _match(cluster, state, lack.pods + lack.absent)
    with cluster.trial():
        outgrown = [pod for pod, held in pairs if not _redeem(cluster, pod, held)]
    misfits = []
    for batch in batches_of(cluster, unheld):
        holds = fill(cluster, batch)
        state.holds += holds
        misfits += batch.pods[len(holds) :]
    return misfits, outgrown


def _match(
    cluster: Cluster, state: GangState, wanted: list[Pod]
) -> tuple[list[tuple[Pod, Booking]], list[Pod]]:
    """Pair pods with holds of their role, the likest first, and release the holds left over."""
    spare: dict[str, list[Booking]] = {}
    for hold in state.holds:
        if _is_sound(cluster, hold):
            spare.setdefault(hold.pod.role, []).append(hold)
        else:
            cluster.release(hold)
    pairs: list[tuple[Pod, Booking]] = []
    for likeness in _LIKENESSES if state.gang.localities else _LIKENESSES[1:]:
        unheld = []
        for pod in wanted:
            holds, own = spare.get(pod.role, []), likeness(pod)
            if found := next((each for each in holds if likeness(each.pod) == own), None):
                holds.remove(found)
                pairs.append((pod, found))
            else:
                unheld.append(pod)
        wanted = unheld
    for holds in spare.values():
        for hold in holds:
            cluster.release(hold)
    state.holds = [hold for _, hold in pairs]
    return pairs, wanted


def _is_sound(cluster: Cluster, hold: Booking) -> bool:
    """Nodes change, and other schedulers know nothing of holds."""
    shape, host = hold.pod.shape, hold.host
    allowed = cluster.node_filters.allowed(shape.nodes)
    return host.row >= 0 and bool(allowed[host.row]) and not host.is_overbooked_for(shape)


def _redeem(cluster: Cluster, pod: Pod, hold: Booking) -> Booking | None:
    """Put the pod in the hold's place, if it fits there. It may not be what was declared."""
    if not pod.uid and pod == hold.pod:
        return hold
    cluster.release(hold)
    return next(iter(fill(cluster, batches_of(cluster, [pod])[0], only=hold.host)), None)
