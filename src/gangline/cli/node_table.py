"""`gangline nodes`, for the terminal."""

from collections.abc import Mapping

from gangline.cli import printing
from gangline.dialects.core.objects import timestamp
from gangline.model.cards import totals
from gangline.model.decisions import CardState, NodeStatus
from gangline.model.quantity import counted

SIGNS = {
    CardState.USED: "#",
    CardState.IDLE: "i",
    CardState.HELD: "h",
    CardState.RESERVED: "r",
    CardState.STRANDED: "x",
    CardState.FREE: ".",
    CardState.DRAINING: "d",
    CardState.CORDONED: "c",
    CardState.FAILED: "!",
    CardState.NOT_READY: "?",
}
_ALWAYS_NAMED = (CardState.USED, CardState.HELD, CardState.RESERVED, CardState.FREE)
_LONGEST_ROW = 64


def legend(cards: Mapping[CardState, int]) -> str:
    """How many cards are in each state, with the state's sign."""
    return ", ".join(
        f"{cards.get(state, 0):,} {state} ({sign})"
        for state, sign in SIGNS.items()
        if cards.get(state) or state in _ALWAYS_NAMED
    )


def print_nodes(nodes: list[NodeStatus]) -> None:
    cards = totals(nodes)
    print(f"{counted(sum(cards.values()), 'GPU')}: {legend(cards)}")
    header = ("NODE", "MODEL", "GPUS", "STATE", "NOTE")
    printing.print_table(header, map(_row, nodes), words=len(header))


def _row(node: NodeStatus) -> tuple[str, ...]:
    signs = "".join(SIGNS[state] for state in node.cards[:_LONGEST_ROW])
    gaps = " and ".join(f"{gap / 1000:g}" for gap in node.gaps)
    failed = node.cards.count(CardState.FAILED)
    notes = (
        "cordoned" if node.cordoned and node.state is not CardState.CORDONED else "",
        "pods keep failing" if node.failing else "",
        f"{counted(failed, 'GPU')} failed" if failed and node.state is not CardState.FAILED else "",
        "" if node.closes is None else f"drained by {timestamp(node.closes)}",
        *(f"{each.free} of {each.total} slices of {each.profile} free" for each in node.slices),
        gaps and f"{gaps} left to share",
    )
    return (
        node.name,
        node.gpu_model or "-",
        signs or "-",
        node.state,
        ", ".join(filter(None, notes)),
    )
