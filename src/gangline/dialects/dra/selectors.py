"""Device selectors in CEL. Quantities and versions are whole numbers here, which order alike."""

import operator
import re
from collections.abc import Callable, Collection
from functools import cache, lru_cache
from typing import Any, NamedTuple

from gangline.dialects.core.limits import at_most
from gangline.errors import InputError
from gangline.model.devices import Device
from gangline.model.quantity import parse_milli

_PLACE = 10**6
# Kubernetes allows one expression a cost that takes tens of milliseconds, for every device.
_MOST_COST = 8000
_MOST_EXPRESSIONS = 32
_LEAST_TURNS = 8
_LOOP_OR_BRACKET = re.compile(r"\b(?:all|exists|exists_one|map|filter)\s*\(|[()]")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


class Selectors(NamedTuple):
    """The tests that a device must pass for one request: CEL expressions and capacities."""

    expressions: tuple[str, ...]
    least: tuple[tuple[str, int], ...] = ()
    """The least of each capacity that a device must have."""

    def passes(self, device: Device) -> bool:
        capacity = dict(device.capacity) if self.least else {}
        return all(_holds(each, device) for each in self.expressions) and all(
            capacity.get(qualified(name, device.driver), 0) >= n for name, n in self.least
        )


def qualified(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def quantity(text: str | int | float) -> int:
    return -(-parse_milli(text) // 1000)


def version(text: str) -> int:
    if not (parts := re.match(r"v?([0-9]{1,6})\.([0-9]{1,6})\.([0-9]{1,6})", text)):
        raise InputError(f"{text!r} is no version; write it like 8.0.0", value=text)
    return (int(parts[1]) * _PLACE + int(parts[2])) * _PLACE + int(parts[3])


def check_cost(expressions: Collection[str]) -> None:
    """Raise InputError if the expressions would be slow to test on each device of a cluster."""
    at_most(_MOST_EXPRESSIONS, expressions, "device selectors")
    if sum(map(_cost, expressions)) > _MOST_COST:
        raise InputError("its device selectors are too long, or loop too much", value="cel")


@lru_cache(maxsize=1024)
def _cost(expression: str) -> int:
    """About how many characters are evaluated, if each loop goes over all that is listed."""
    loops, deepest = [0], 0
    for found in _LOOP_OR_BRACKET.findall(_STRING.sub("", expression)):
        if found != ")":
            loops.append(loops[-1] + (found != "("))
            deepest = max(deepest, loops[-1])
        elif len(loops) > 1:
            loops.pop()
    turns = max(_LEAST_TURNS, expression.count(",") + 1)
    return int(len(expression) * turns**deepest)


@lru_cache(maxsize=1024)
def compiled(expression: str) -> Any:
    """The expression as a CEL program. Raises InputError."""
    try:
        return _environment().compile(expression)
    except ImportError as error:
        raise InputError("its device selectors need `pip install '.[dra]'`") from error
    except RuntimeError as error:
        problem = str(error).partition("\n")[0].rpartition("ERROR: ")[2]
        raise InputError(
            f"a device selector is not CEL that Gangline knows: {problem}", value="cel"
        ) from error


@lru_cache(maxsize=2**18)
def _holds(expression: str, device: Device) -> bool:
    """Whether the expression is true of the device. An error, as from a missing key, is a no."""
    # Kubernetes has an empty map for every other domain.
    domains = re.findall(r"""\[\??\s*['"]([^'"]+)['"]\s*\]""", expression)
    data: dict[str, Any] = {"driver": device.driver, "allowMultipleAllocations": False}
    for part, pairs in (("attributes", device.attributes), ("capacity", device.capacity)):
        data[part] = {domain: {} for domain in domains}
        for key, value in pairs:
            domain, _, name = key.partition("/")
            data[part].setdefault(domain, {})[name] = value
    return compiled(expression).eval(data={"device": data}).value() is True


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    number, truth = cel.Type.INT, cel.Type.BOOL

    def declared(name: str, does: Callable[..., Any], gives: Any, *takes: Any) -> Any:
        overload = cel.Overload(f"k8s_{name}", gives, takes, takes[0] == number, does)
        return cel.FunctionDecl(name, [overload])

    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[
            declared("quantity", quantity, number, cel.Type.STRING),
            declared("semver", version, number, cel.Type.STRING),
            declared("compareTo", lambda a, b: (a > b) - (a < b), number, number, number),
            declared("isGreaterThan", operator.gt, truth, number, number),
            declared("isLessThan", operator.lt, truth, number, number),
            declared("add", operator.add, number, number, number),
            declared("sub", operator.sub, number, number, number),
            declared("asInteger", int, number, number),
            declared("asApproximateFloat", float, cel.Type.DOUBLE, number),
            declared("sign", lambda n: (n > 0) - (n < 0), number, number),
            declared("major", lambda v: v // _PLACE**2, number, number),
            declared("minor", lambda v: v // _PLACE % _PLACE, number, number),
            declared("patch", lambda v: v % _PLACE, number, number),
        ],
    )
