"""Private. The scheduler itself: facts and the time go in, decisions come out.

It does no I/O, reads no clock and knows no API's labels. From the bottom up:

    host, table, eligibility   one node's bookings; all nodes as arrays; which nodes suit a pod
    neighbours, affinity       who runs where, by selector; what that allows and favours
    cluster                    all of the above, behind an undo log
    batch, packing, placement  equal pods; what a node costs; booking a batch
    search, diagnosis          booking a whole gang; saying why that failed
    gang, losses, mending      what a gang lacks; what it has lost; the holds for that
    ledger                     facts about pods, into bookings and gangs
    room, line                 which waiting gang is worth a try, and in what order
    engine                     the pass
"""

from gangline.engine.engine import Engine

__all__ = ["Engine"]
