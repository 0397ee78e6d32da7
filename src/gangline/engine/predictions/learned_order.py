"""The order `Learned`: the least predicted GPU time goes first, and nobody is passed for ever.

A gang stands in its user's line as if it had come later, by a handicap that grows with its
predicted GPU time. The handicap is bounded, so whatever comes more than that bound later is behind.
The first blocked large gang reserves at once, and gangs that are predicted to end in time backfill.

The numbers were chosen on the ITP traces 02, 04 and 06.
"""

_DAY = 86400.0

SMALL_GANGS_RESERVE_AFTER = 2 * _DAY
CHANCE_OF_BEING_GONE = 0.8
"""A reservation expects a running job to end when it will have done so with this chance."""
CHANCE_TO_BACKFILL = 0.5
"""A gang may use reserved room if it has this chance of ending before that is needed."""
SHORTEST_REVIEW = 600.0
"""A predicted time is worked out again when half of it has passed, but no more often than this."""
LONGEST_PUT_OFF = 14 * _DAY
"""Jobs that start after a holder has waited this long do not put off its predicted start, or else
those that outrun their predictions could pass it for ever."""

_LONGEST_HANDICAP = 7 * _DAY
_GPU_HOURS_FOR_HALF_OF_IT = 8
# A gang that needs several nodes can start only by a reservation, and so must come to the front.
_DISCOUNT_OF_A_LARGE_GANG = 16


def handicap(gpus: float, seconds: float, *, is_large: bool) -> float:
    gpu_hours = (gpus or 1) * seconds / 3600 / (_DISCOUNT_OF_A_LARGE_GANG if is_large else 1)
    return round(_LONGEST_HANDICAP / (1 + _GPU_HOURS_FOR_HALF_OF_IT / gpu_hours))
