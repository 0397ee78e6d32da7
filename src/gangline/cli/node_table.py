"""`gangline nodes`, for the terminal."""

from collections import Counter

from gangline.cli import printing
from gangline.dialects.core.objects import timestamp
from gangline.model.decisions import CardState, NodeStatus

_SIGNS = dict(zip(CardState, "#hrx.", strict=True))
_LONGEST_ROW = 64


def print_nodes(nodes: list[NodeStatus]) -> None:
    totals = Counter(state for node in nodes for state in node.cards)
    print(", ".join(f"{totals[state]:,} {state} ({sign})" for state, sign in _SIGNS.items()))
    header = ("NODE", "MODEL", "GPUS", "NOTE")
    printing.print_table(header, map(_row, nodes), words=len(header))


def _row(node: NodeStatus) -> tuple[str, ...]:
    signs = "".join(_SIGNS[state] for state in node.cards[:_LONGEST_ROW])
    gaps = " and ".join(f"{gap / 1000:g}" for gap in node.gaps)
    notes = (
        "cordoned" if node.cordoned else "",
        "pods keep failing" if node.failing else "",
        "slices" if node.sliced else "",
        "" if node.closes is None else f"drained by {timestamp(node.closes)}",
        gaps and f"{gaps} left to share",
    )
    return node.name, node.gpu_model or "-", signs or "-", ", ".join(filter(None, notes))
