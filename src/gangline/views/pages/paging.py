"""Searching a list, and cutting it into pages."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from gangline.errors import InputError

_Item = TypeVar("_Item")
_MOST_ROWS = 1000
_MOST_PAGES = 10**9


class Extent(Struct, frozen=True):
    """The part of a list that an answer has. Pages and rows count from 1."""

    page: int
    pages: int
    first: int
    matches: int
    total: int
    """The length of the list before the search."""


class Search(Struct, frozen=True):
    """What a caller wants to see of an answer's lists."""

    find: str = ""
    limit: int | None = None
    """The rows on a page, or None for each list's usual number."""
    pages: Mapping[str, int] = {}
    """The page of each list, by the list's name."""

    @classmethod
    def of(cls, query: Mapping[str, str], *lists: str) -> "Search":
        limit = _count(query, "limit", _MOST_ROWS) if "limit" in query else None
        pages = {name: _count(query, name, _MOST_PAGES) for name in lists if name in query}
        return cls(query.get("find", ""), limit, pages)

    def page(
        self, name: str, items: Sequence[_Item], text_of: Callable[[_Item], str], usual: int = 50
    ) -> tuple[list[_Item], Extent]:
        """One page of the items whose text has every word of `find`, in any case.

        A list may shrink while someone reads it, so a page past the end is the last page.
        """
        words = self.find.casefold().split()
        matches = [each for each in items if not words or _has_all(text_of(each), words)]
        limit = self.limit or usual
        pages = max(1, -(-len(matches) // limit))
        page = min(pages, self.pages.get(name, 1))
        skipped = (page - 1) * limit
        extent = Extent(page, pages, skipped + 1, len(matches), len(items))
        return matches[skipped : skipped + limit], extent


FIRST_PAGES = Search()


def _has_all(text: str, words: list[str]) -> bool:
    return all(map(text.casefold().__contains__, words))


def _count(query: Mapping[str, str], name: str, most: int) -> int:
    text = query[name].strip()
    if not (text.isdecimal() and len(text) <= len(str(most)) and 1 <= int(text) <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}")
    return int(text)
