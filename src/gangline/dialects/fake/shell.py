"""Splits a shell script that is no more than a list of simple commands."""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r]+|\\\n|\#[^\n]*)
    |(?P<joint>&&|\|\||[;\n])
    |(?P<redirection>(?:[0-9]|&)?>>?&?[ ]*[-\w/.]+)
    |(?P<word>(?:\$\((?:date|hostname|id|pwd|uname|whoami)\b[^;&|()`]*+\)  # These take no time.
        |[^\s;&|<>()`'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+")++)
    |(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", re.DOTALL)
_ASSIGNMENT = re.compile(r"\w+=")
_COMPOUND = ("if", "for", "while", "until", "case", "function", "{", "!")


class Step(NamedTuple):
    """A simple command, and the `;`, `&&` or `||` on each side of it."""

    before: str
    words: list[str]
    after: str


def split_list(script: str) -> list[Step] | None:
    """The script's commands, or None if it has a pipe, a loop, a background job or the like."""
    steps: list[Step] = []
    words: list[str] = []
    before, assigns = ";", False
    for token in _TOKEN.finditer(f"{script}\n"):
        text = token[0]
        if token.lastgroup == "other" or (not words and text in _COMPOUND):
            return None
        if token.lastgroup == "word" and not words and _ASSIGNMENT.match(text):
            assigns = True
        elif token.lastgroup == "word":
            words.append(_QUOTED.sub(lambda found: found[1] or found[2] or found[3] or "", text))
        elif token.lastgroup == "joint" and (words or assigns):
            after = ";" if text == "\n" else text
            steps.append(Step(before, words or [":"], after))
            words, before, assigns = [], after, False
    return steps
