"""How a queue that counts requests for GPUs is shown beside those that count cards."""

from gangline.model import replace
from gangline.model.decisions import QueueStatus
from gangline.model.quantity import GPU
from gangline.model.quota import REQUESTED_GPUS, Charge


def as_shown(status: QueueStatus) -> QueueStatus:
    """The status with each bound on GPUs under the name that its author gave it.

    Requests get entries of their own only where they are bounded and differ from the cards.
    """
    is_bounded = REQUESTED_GPUS in status.guarantee or REQUESTED_GPUS in status.cap
    is_apart = is_bounded and any(
        each.get(GPU) != each.get(REQUESTED_GPUS) for each in (status.used, status.waiting)
    )

    def amounts(charge: Charge) -> Charge:
        if is_apart:
            return {REQUESTED_GPUS: 0, **charge}
        return {meter: n for meter, n in charge.items() if meter != REQUESTED_GPUS}

    def bounds(charge: Charge) -> Charge:
        if REQUESTED_GPUS not in charge:
            return charge
        return {GPU: charge[REQUESTED_GPUS], **amounts(charge)}

    return replace(
        status,
        guarantee=bounds(status.guarantee),
        cap=bounds(status.cap),
        used=amounts(status.used),
        borrowed=amounts(status.borrowed),
        waiting=amounts(status.waiting),
    )
