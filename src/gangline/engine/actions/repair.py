"""A started gang's turn: stop it if its time is up, and else keep it whole."""

from collections import Counter

from gangline.engine.actions.admit import topics
from gangline.engine.actions.draining import in_time
from gangline.engine.actions.grow import prepaid
from gangline.engine.actions.start import carry_on
from gangline.engine.actions.stop import enforce, stop
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.holds import hold, redeem
from gangline.engine.gangs.missing_pods import MissingPods
from gangline.engine.pending.conditions import HasQuota
from gangline.engine.pending.queue import RequeueWhen
from gangline.engine.placement.batch import batches_of
from gangline.engine.placement.diagnosis import diagnose
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import Request, Verdict
from gangline.engine.quota.usage import charge_for, charge_key, combined, unplaced
from gangline.engine.state import EngineState
from gangline.model.facts import Pod
from gangline.model.reasons import Reason, Stopping


def repair(context: EngineState, state: GangState) -> RequeueWhen | None:
    now, deadline = context.now, context.policy.repair_deadline
    if enforce(context, state):
        return None
    if blocker := state.gang.blocker:
        context.drop_holds(state)
        state.settle()
        context.wait(state, blocker if state.has_unplaced else None)
        return None
    lack = state.lack(state.heirs_first(state.placeable(now)), now)
    if state.terms.menu:
        lack.pods, lack.absent = ([*map(state.flavored, each)] for each in (lack.pods, lack.absent))
    lack.pods, lack.absent = (in_time(context, state, each) for each in (lack.pods, lack.absent))
    refusal = _make_good(context, state, lack) if lack or state.holds or state.owed else None
    reason, sleep = refusal or (lack.missing or lack.overdue, RequeueWhen())
    if not reason:
        state.settle()
        return carry_on(context, state)
    # Pods that were never seen may have succeeded and been cleaned up, so that alone is no ground
    # for stopping the rest.
    is_damaged = (lack.pods or lack.overdue or refusal) and not state.gang.patience
    if state.damaged_since is None and is_damaged:
        state.damaged_since = now
    if state.damaged_since is not None and now >= state.damaged_since + deadline:
        if state.admitted:  # Else a job that makes no pods would take the same room again.
            state.rests_until = now + deadline
        context.decisions.append(
            stop(context, state, Stopping(len(state.placed), state.gang.minimum, deadline))
        )
        return None
    context.wait(state, reason)
    return sleep


def _make_good(
    context: EngineState, state: GangState, lack: MissingPods
) -> tuple[Reason, RequeueWhen] | None:
    """Nothing is bound until all has room, but what room there is gets held, reserved or not."""
    cluster, terms = context.cluster, state.terms
    request = Request.of(
        cluster, state.position(Step.REPAIR), terms, lack.pods + lack.absent, False
    )
    verdict = request.verdict(_credit(context, state)) if terms.user_account.limited else Verdict()
    conditions = tuple(
        HasQuota(terms.account, meter, need) for _, meter, need in verdict.shortfalls
    )
    if verdict.refused:
        context.drop_holds(state)
        return verdict.shortfalls[0].reason(terms.user_account), RequeueWhen(conditions=conditions)
    state.owed, outgrown = [], list[Pod]()
    with cluster.fenced(context.reservations.fence([], verdict.barred)):
        bookings = None if lack.missing else redeem(cluster, state, lack)
        if bookings is None:
            state.owed, outgrown = hold(cluster, state, lack)
        else:
            state.holds = [booking for booking in bookings if not booking.pod.uid]
        misfits = batches_of(cluster, outgrown + state.owed)
        reason = diagnose(cluster, misfits) if misfits else None
    context.bind(state, [booking for booking in bookings or () if booking.pod.uid], starts=False)
    return (reason, RequeueWhen(topics(misfits), conditions)) if reason else None


def _credit(context: EngineState, state: GangState) -> dict[str, int]:
    """A replacement takes over the charge of its hold, and of the pod that it replaces."""
    kept = Counter([*map(charge_key, state.holds), *(unplaced(pod.shape) for pod in state.owed)])
    bill = context.charges.bill(state.key)
    return combined(charge_for(kept), bill.leaving if bill else {}, prepaid(context, state))
