"""Private. The scheduler itself: facts and the time go in, and decisions come out.

The engine does no I/O, reads no clock and knows no API's labels. Drivers use only `Engine`.

Start reading at `cycle/run.py`, which is one pass. A pass takes gangs from `pending/` and gives
each to an action in `actions/`. Actions decide with `backfill/`, `preemption/`, `quota/` and
`placement/`, and change the stores in `gangs/` and `cluster/`. The stores write what has changed to
the record in `changes.py`, from which `pending/wakeups.py` tells which gangs to try again.
`explain/` and `autoscaling/` answer questions between passes, and `state.py` wires all together.

A package imports only those after it in this list: explain, cycle, state, actions, pending,
moves, backfill and advance_reservations, preemption, gangs, quota and predictions, placement,
cluster.

docs/glossary.md has the engine's words. The commonest: a *booking* is room taken on a node, and an
*entry* is its index in the booking table. A *batch* is a gang's equal pods, its *footprint* is what
one of them needs of a node, and a *slot* is room for one. A *row* is a node's index in the arrays.
"""

from gangline.engine.engine import Engine

__all__ = ["Engine"]
