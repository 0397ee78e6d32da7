"""CSV files, however a person or a spreadsheet saved them."""

import csv
import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from gangline.errors import InputError
from gangline.inputs.moments import day_comes_first, is_date, parse_date, seconds_of
from gangline.model.quantity import parse_duration

_Value = TypeVar("_Value")

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20
_NUMBER = re.compile(r"\+?([0-9]{1,15}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,.][0-9]{3})+")
_TOTALS = ("total", "totals", "sum", "grand total")


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a CSV file, with cells by column name. Its errors name the file and the line."""

    path: Path
    line: int
    cells: dict[str, str]
    separator: str
    calendar: "Calendar | None" = None

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}:{self.line}: {problem}")

    def text(self, column: str) -> str:
        if not (text := self.cells.get(column)):
            raise self.error(f"{column} is empty; fill it in")
        return text

    def parse(self, column: str, parser: Callable[[str], _Value]) -> _Value:
        text = self.text(column)
        try:
            return parser(_with_decimal_point(text, self.separator))
        except InputError as error:
            raise self.error(f"{column}: {error}") from error

    def number(self, column: str) -> float:
        return self.parse(column, _number)

    def moment(self, column: str) -> float:
        """The cell's time in seconds: a duration as written, or a date less the earliest date."""
        if not self.calendar:
            return self.parse(column, parse_duration)
        return seconds_of(self.date(column, self.calendar.day_first)) - self.calendar.origin

    def date(self, column: str, day_first: bool | None) -> datetime:
        if not is_date(self.text(column)):
            raise self.error(f"{column} is {self.cells[column]!r}, and other rows have dates")
        return self.parse(column, lambda text: parse_date(text, day_first))

    def whole(self, column: str, default: int | None = None) -> int:
        if default is not None and not self.cells.get(column):
            return default
        if not (number := self.number(column)).is_integer():
            raise self.error(f"{column} is {self.cells[column]!r}; give a whole number")
        return int(number)


class Calendar(NamedTuple):
    """How to read a column of dates."""

    day_first: bool | None
    origin: float
    """The column's earliest date, in seconds since the epoch."""

    @classmethod
    def of(cls, column: str, rows: Iterable[Row]) -> "Calendar | None":
        """The calendar for a column, or None if the column has no dates."""
        if not (dated := [row for row in rows if is_date(row.cells[column])]):
            return None
        day_first = day_comes_first(row.cells[column] for row in dated)
        dates = [row.date(column, day_first) for row in dated]
        for row, date in zip(dated, dates, strict=True):
            if bool(date.tzinfo) != bool(dates[0].tzinfo):
                raise row.error(
                    f"only some of the dates in {column} have a time zone; give all one"
                )
        return cls(day_first, min(map(seconds_of, dates)))


class _Columns:
    """What the columns of a table hold, to tell a row of totals from a job called `total`."""

    def __init__(self, records: Iterable[tuple[int, list[str]]]) -> None:
        self._rows = 0
        self._filled: Counter[int] = Counter()
        self._numbers: Counter[int] = Counter()
        self._sums: defaultdict[int, float] = defaultdict(float)
        for _, record in records:
            cells = {column: cell.strip() for column, cell in enumerate(record) if cell.strip()}
            self._rows += bool(cells)
            self._filled.update(cells.keys())
            for column, cell in cells.items():
                if (number := _plain_number(cell)) is not None:
                    self._numbers[column] += 1
                    self._sums[column] += number

    def are_totalled_by(self, cells: list[str]) -> bool:
        """Whether this row of the table leaves out what all others give, or adds them up."""
        others = self._rows - 1
        given = {column for column, cell in enumerate(cells) if cell}
        if any(rows == others and column not in given for column, rows in self._filled.items()):
            return True
        # A column's sum includes this row, so it is twice the row's cell if that is the total.
        adds_up = [
            math.isclose(2 * number, self._sums[column], rel_tol=1e-3)
            for column, number in enumerate(map(_plain_number, cells))
            if number and self._numbers[column] == self._filled[column]
        ]
        # One sum may be chance, unless the row has no other number.
        return others > 1 and bool(adds_up) and sum(adds_up) >= min(2, len(adds_up))


def _plain_number(cell: str) -> float | None:
    text = cell.replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def find_header(text: str, layouts: Sequence[Collection[str]]) -> tuple[str, int, int] | None:
    """Find the first record that has all the columns of one of the layouts.

    Returns the separator, the record's number and the layout's index, or None.
    """
    head = "\n".join(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN])[:100_000]
    for separator in _SEPARATORS:
        for number, (_, record) in enumerate(_records(head, separator)):
            names = set(map(_column_name, record))
            for index, layout in enumerate(layouts):
                if names.issuperset(layout):
                    return separator, number, index
    return None


def read_rows(
    path: Path, text: str, separator: str, header: int, calendar: Calendar | None = None
) -> Iterator[Row]:
    """The rows under the header. Title lines above it, and blank rows, are passed over."""
    records = islice(_records(text, separator), header, None)
    line, record = next(records)
    names = list(map(_column_name, record))
    while not names[-1]:
        names.pop()
    if twice := {name for name in names if name and names.count(name) > 1}:
        raise InputError(f"{path}:{line}: two columns are called {min(twice)}; rename one")
    columns = cache(lambda: _Columns(islice(_records(text, separator), header + 1, None)))
    try:
        for line, record in records:
            cells = [cell.strip() for cell in record]
            if not any(cells):
                continue
            if cells[0].lower().rstrip(":") in _TOTALS and columns().are_totalled_by(cells):
                raise InputError(f"{path}:{line}: this looks like a row of totals; remove it")
            if len(cells) < len(names) or any(cells[len(names) :]):
                raise InputError(
                    f"{path}:{line}: this row has {len(cells)} fields and the header has "
                    f"{len(names)}; complete it or remove it"
                )
            yield Row(path, line, dict(zip(names, cells, strict=False)), separator, calendar)
    except csv.Error as error:
        raise InputError(f"{path}:{line + 1}: {error}; look for an unclosed quote") from error


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record, with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    for record in reader:
        yield line, record
        line = reader.line_num + 1


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _with_decimal_point(text: str, separator: str) -> str:
    """The text with a decimal comma made a point. Refuses what may be a thousands separator."""
    # Files that separate with semicolons mark decimals with a comma, and others with a point.
    grouping = "." if separator == ";" else ","
    if grouping in text and _GROUPED.fullmatch(text):
        raise InputError(f"the {grouping!r} in {text!r} could mean two things; write it without")
    return text.replace(",", ".") if re.fullmatch(r"[0-9]+,[0-9]+[A-Za-z]*", text) else text


def _number(text: str) -> float:
    if not _NUMBER.fullmatch(text) or float(text) >= 1e15:
        raise InputError(f"{text!r} is not a number from 0 up; correct it")
    return float(text)


def as_text(name: str) -> str:
    """The name made safe for a CSV cell: a spreadsheet would run what begins like a formula."""
    name = "".join(each if each.isprintable() else "?" for each in name)
    return "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name
