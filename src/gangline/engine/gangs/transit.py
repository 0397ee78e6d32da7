"""What a moved gang has between its stop and its new start."""

from dataclasses import dataclass

from gangline.engine.gangs.holds import Holds
from gangline.model.facts import GangKey
from gangline.model.moves import Move

MOST_MOVES = 2
"""How often one job is moved in all. Each move costs it work, and begins its time limit anew."""


@dataclass(slots=True, eq=False)
class Transit:
    """A move, with its holds. They outlast the gang's pods, and even its declaration."""

    move: Move
    holds: Holds
    heir: GangKey | None = None
    """The gang that will take the holds, if the moved pod's replacement is a gang of its own."""
