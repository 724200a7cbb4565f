"""Keeps an option with several words from taking the command's input too, as argparse would."""

import os
import re
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import PurePath

from porecall.errors import UsageError

#: For a list that could hold a word of any form.
NO_SIGN = r"(?!)"
NOT_A_SETTING = r"^(?!\s*\w+\.\w+\s*=)"


def parse_with_lists(
    parse: Callable[[Sequence[str]], Namespace], argv: Sequence[str], signs: Mapping[str, str]
) -> Namespace:
    """`signs` has each such option, with a pattern that is found only in an input.

    A list keeps its first word, and ends before any that bears the sign. If the command cannot be
    parsed so, a list's last word is the input, provided that it is a path that exists.
    """
    groups: list[list[str]] = []  # Each option, with the words after it.
    for word in argv:
        if word.startswith("-") or not groups:
            groups.append([])
        groups[-1].append(word)
    guesses: dict[str, list[str]] = {}
    for at, (flag, *words) in enumerate(groups):
        sign = next((signs[full] for full in signs if flag[2:] and full.startswith(flag)), None)
        if sign and words[1:]:
            ends = (n for n, word in enumerate(words) if n and re.search(sign, word, re.IGNORECASE))
            if end := next(ends, 0):
                groups[at] = _ended(flag, words, end)
            else:
                guess = *groups[:at], _ended(flag, words, -1), *groups[at + 1 :]
                guesses |= {path: list(chain(*guess)) for path in _last_paths(words[1:])}
    try:
        return parse(list(chain(*groups)))
    except UsageError:
        if not guesses:
            raise
    arguments = parse(next(iter(guesses.values())))
    if len(guesses) > 1:
        raise UsageError(f"the input could be {' or '.join(guesses)}; name it before the options")
    return arguments


def _last_paths(words: list[str]) -> list[str]:
    """The last word if it exists, and the one before if that is a path of the same kind."""
    paths = [word for word in words[-2:] if os.path.exists(word)]  # noqa: PTH110 (never raises)
    kind = PurePath(words[-1]).suffix
    return [path for path in paths if words[-1] in paths and PurePath(path).suffix == kind]


def _ended(flag: str, words: list[str], end: int) -> list[str]:
    """In the form --flag=word, an option takes one word only."""
    return [*(f"{flag}={word}" for word in words[:end]), *words[end:]]
