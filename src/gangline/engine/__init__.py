"""Private. The scheduler itself: facts and the time go in, decisions come out.

It does no I/O, reads no clock and knows no API's labels. From the bottom up:

Placement
    host, table, eligibility     one node's bookings; all nodes as arrays; which nodes suit a pod
    stock, allocation            one node's named devices; which of them meet a pod's claims
    neighbours, affinity         who runs where, by selector; what that allows and favours
    cluster, capacity            all of the above, behind an undo log; how large it is and could be
    batch, packing, placement    equal pods; what a node costs; booking a batch
    demand, appraisal            what has been asked for; what a node is worth for that
    locality, gathering          pods that stay together; choosing their domain
    search, diagnosis            booking a whole gang; saying why that failed
Queues
    account, vetting, queues     what a queue uses and may use; a sound tree; each gang's terms
    charges, billing             keeping accounts in step with bookings
    flavoring                    which of a queue's flavors a pod can take
    order, pools, request        whose turn it is; which gangs compete; what one asks for
Gangs
    gang, lack, losses, stages   a gang's pods; what it lacks; what it has lost; what comes later
    holds, ledger                room for all that; facts, filed
    ghosts, health, draining     pods deleted by force; nodes that fail pods; nodes that will close
    reservation(s), contests     what is promised to a blocked gang; who is next for that
    precedence                   who must let another go first
    room, gates, doorway, line   which waiting gang is worth a try
    alarms, patrol               which is worth one because time has passed, or it might evict
Making room
    roster, steps                all bookings as arrays; the cheapest nodes to clear
    clearing, fit                which pods must go for a gang to fit; which can stay after all
    leavers, reserving           who will be gone when; choosing a reservation
    grounds, budgets             who may be evicted
    ceiling, truce               how often
    eviction, stopping           choosing victims; stopping pods
The pass
    context, learning, passes    all state; facts in; decisions out
    head_start                   what a standby books before it leads
    admission, wishes            quota and placement as one decision; what to ask for
    starting, mending, growing   a gang's turn
Answers
    overview, inventory          the queues; the GPUs
    standings, advice            every gang in brief; one gang's wait
    audit                        a recount of the books
    forecast, suggestions        when it will start; what would start it now
"""

from gangline.engine.engine import Engine

__all__ = ["Engine"]
