"""CSV files, however a person or a spreadsheet saved them."""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

from gangline.errors import InputError
from gangline.inputs.moments import (
    day_comes_first,
    has_day_and_month,
    is_date,
    parse_date,
    seconds_of,
)
from gangline.model.quantity import parse_duration

_Value = TypeVar("_Value")

MAX_FIELDS = 2**20

_LINE = re.compile(r".+\n?|\n")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20
_DATE_WITHIN = 10_000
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

    def whole(self, column: str, default: int | None = None) -> int:
        if default is not None and not self.cells.get(column):
            return default
        if not (number := self.number(column)).is_integer():
            raise self.error(f"{column} is {self.cells[column]!r}; give a whole number")
        return int(number)


@dataclass(frozen=True)
class Table:
    """A CSV file whose header has been found. Nothing is read of it until it is asked for."""

    path: Path
    text: str
    separator: str
    header: int
    """The header's number among the records."""
    layout: Collection[str]
    """The columns by which the header was found."""
    quoting: bool = True
    free_text: str | None = None
    """In a file that quotes nothing, the column to which a row's surplus separators belong."""

    def unquoted(self, free_text: Collection[str]) -> "Table":
        """The table as a program wrote it that quotes nothing, unless its header is quoted.

        `free_text` are the columns that can hold the separator. If the table has several of them,
        a row with too many fields is still an error.
        """
        line, _ = next(islice(self._records(), self.header, None))
        if '"' in next(islice(_LINE.finditer(self.text), line - 1, None))[0]:
            return self
        found = [name for name in self.names if name.replace("_", "") in free_text]
        return replace(self, quoting=False, free_text=found[0] if len(found) == 1 else None)

    def rows(self) -> Iterator[Row]:
        """The rows under the header. Title lines above it, and blank rows, are passed over."""
        path, names = self.path, self.names
        for line, record in self._body():
            cells = [cell.strip() for cell in record]
            if not any(cells):
                continue
            if cells[0].lower().rstrip(":") in _TOTALS and self._columns.are_totalled_by(cells):
                raise InputError(f"{path}:{line}: this looks like a row of totals; remove it")
            if len(cells) < len(names) or any(cells[len(names) :]):
                raise InputError(
                    f"{path}:{line}: this row has {len(cells)} fields and the header has "
                    f"{len(names)}; complete it or remove it"
                )
            yield Row(path, line, dict(zip(names, cells, strict=False)), self.separator)

    def cells(self, column: str | None) -> Iterator[tuple[int, str]]:
        """Each row's line and its cell in the column, or "". Far quicker than `rows`."""
        at = self.names.index(column) if column in self.names else MAX_FIELDS
        for line, record in self._body():
            if (cell := record[at].strip() if at < len(record) else "") or "".join(record).strip():
                yield line, cell

    @cached_property
    def names(self) -> list[str]:
        line, record = next(islice(self._records(), self.header, None))
        while not record[-1].strip():
            record.pop()
        names = list(map(_column_name, record))
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"{self.path}:{line}: two columns are called {min(twice)}; rename one")
        return names

    @cached_property
    def _columns(self) -> "_Columns":
        return _Columns(record[: len(self.names)] for _, record in self._body())

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        body = islice(self._records(), self.header + 1, None)
        return self._rejoined(body, self.names.index(self.free_text)) if self.free_text else body

    def _rejoined(
        self, body: Iterator[tuple[int, list[str]]], column: int
    ) -> Iterator[tuple[int, list[str]]]:
        width = len(next(islice(self._records(), self.header, None))[1])
        for line, record in body:
            if len(record) > width:
                parts = slice(column, column + len(record) - width + 1)
                record[parts] = [self.separator.join(record[parts])]
            yield line, record

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        return _records(self.path, self.text, self.separator, quoting=self.quoting)


class Calendar:
    """Reads a column of times, which are all durations or all dates, row by row."""

    def __init__(self, table: Table, column: str) -> None:
        self._table, self._column = table, column
        self._has_zones: bool | None = None
        self.has_dates = any(map(is_date, islice(self._cells(), _DATE_WITHIN)))

    def seconds(self, row: Row) -> float:
        """The row's time: a duration as written, or a date in seconds since the epoch."""
        return (
            seconds_of(self._date(row))
            if self.has_dates
            else row.parse(self._column, parse_duration)
        )

    def _date(self, row: Row) -> datetime:
        column = self._column
        if not is_date(text := row.text(column)):
            raise row.error(f"{column} is {text!r}, and other rows have dates")
        day_first = self._day_first if has_day_and_month(text) else None
        date = row.parse(column, lambda text: parse_date(text, day_first))
        if self._has_zones is None:
            self._has_zones = bool(date.tzinfo)
        if self._has_zones != bool(date.tzinfo):
            raise row.error(f"only some of the dates in {column} have a time zone; give all one")
        return date

    @cached_property
    def _day_first(self) -> bool | None:
        return day_comes_first(filter(is_date, self._cells()))

    def _cells(self) -> Iterator[str]:
        return (cell for _, cell in self._table.cells(self._column))


class _Columns:
    """What the columns of a table hold, to tell a row of totals from a job called `total`."""

    def __init__(self, records: Iterable[list[str]]) -> None:
        self._rows = 0
        self._filled: Counter[int] = Counter()
        self._numbers: Counter[int] = Counter()
        self._sums: defaultdict[int, float] = defaultdict(float)
        for record in records:
            cells = {column: cell.strip() for column, cell in enumerate(record) if cell.strip()}
            self._rows += bool(cells)
            self._filled.update(cells.keys())
            for column, cell in cells.items():
                if (number := plain_number(cell)) is not None:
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
            for column, number in enumerate(map(plain_number, cells))
            if number and self._numbers[column] == self._filled[column]
        ]
        # One sum may be chance, unless the row has no other number.
        return others > 1 and bool(adds_up) and sum(adds_up) >= min(2, len(adds_up))


def plain_number(cell: str) -> float | None:
    text = cell.replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def find_table(path: Path, text: str, layouts: Sequence[Collection[str]]) -> Table | None:
    """The table under the first record that has all the columns of one of the layouts."""
    head = "\n".join(text[:100_000].split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN])
    for separator in _SEPARATORS:
        for number, (_, record) in enumerate(_records(path, head, separator)):
            names = set(map(_column_name, record))
            for layout in layouts:
                if names.issuperset(layout):
                    return Table(path, text, separator, number, layout)
    return None


def _records(
    path: Path, text: str, separator: str, *, quoting: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each record, with the line that it starts on."""
    line, separators = 1, 0

    def lines() -> Iterator[str]:
        nonlocal separators
        for each in map(re.Match.group, _LINE.finditer(text)):
            if (separators := separators + each.count(separator)) >= MAX_FIELDS:
                raise InputError(f"{path}:{line}: this row has over {MAX_FIELDS:,} fields")
            yield each

    reader = csv.reader(
        lines(),
        delimiter=separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
    )
    try:
        for record in reader:
            yield line, record
            line, separators = reader.line_num + 1, 0
    except csv.Error as error:
        raise InputError(f"{path}:{line}: {error}; look for an unclosed quote") from error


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
