"""`gangline free`, for the terminal."""

from collections.abc import Iterator

from gangline.cli import printing
from gangline.model.decisions import CardState
from gangline.model.quantity import counted
from gangline.views.free import Free, Model, Slices

_WAYS_IN = {
    CardState.RESERVED: "A short or preemptible job may use reserved GPUs: see --time and "
    "--preemptible.",
    CardState.DRAINING: "A job that ends before the drain may use draining GPUs: see --time.",
}


def print_free(found: Free) -> None:
    if not found.models:
        print("No node has GPUs.")
        return
    header = ("MODEL", "GPUS", "FREE", "COULD START NOW")
    rows = ((m.model or "-", f"{m.gpus:,}", f"{m.free:,}", _sizes(m)) for m in found.models)
    printing.print_table(header, rows, ends_in_words=True, apart=False)
    if slices := [_slice_row(m, each) for m in found.models for each in m.slices]:
        print("\nSome of those GPUs are offered only in slices:")
        titles = ("MODEL", "SLICE", "RESOURCE", "SLICES", "FREE", "COULD START NOW")
        printing.print_table(titles, slices, words=3, ends_in_words=True, apart=False)
    if notes := list(_notes(found)):
        printing.say("\n".join(["", *notes]))


def _sizes(model: Model) -> str:
    if not model.sizes:
        if any(each.pods for each in model.slices):
            return "only pods that ask for slices"
        return "only pods with claims" if model.free and not model.per_node else "nothing"
    first, *others = model.sizes
    rest = "".join(f", or {size.pods:,} of {size.gpus}" for size in others)
    return f"{counted(first.pods, 'pod')} of {counted(first.gpus, 'GPU')}{rest}"


def _slice_row(model: Model, slices: Slices) -> tuple[str, ...]:
    pods = f"{counted(slices.pods, 'pod')} of 1 slice" if slices.pods else "nothing"
    return (
        model.model or "-",
        slices.profile,
        slices.resource or "a claim",
        f"{slices.total:,}",
        f"{slices.free:,}",
        pods if slices.resource else "-",
    )


def _notes(found: Free) -> Iterator[str]:
    for model in found.models:
        others = [f"{n:,} {s}" for s, n in model.cards.items() if n and s is not CardState.FREE]
        sentences = [f"{', '.join(others)}." if others else "", model.limit]
        if text := " ".join(filter(None, sentences)):
            yield f"{model.model or 'Unknown model'}: {text}"
    if found.refusal:
        yield f"No job could start, since {found.refusal}."
        return
    for state, hint in _WAYS_IN.items():
        if any(model.cards.get(state) for model in found.models):
            yield hint
