"""Dorado's short names for models, such as hac, sup@v5 or 5mCG_5hmCG@latest."""

import re
from collections.abc import Sequence

from porecall.card import ModelCard

_SHORTHAND = re.compile(r"([^@]+)(?:@(?:latest|v(\d{1,9}(?:\.\d{1,9}){0,2})))?")


def can_mean(text: str, kind: str, version: tuple[int, int, int]) -> bool:
    """`kind` is a model's tier, or what it calls its modifications. Letter case is ignored."""
    short = _SHORTHAND.fullmatch(text.lower())
    if not short or short[1] != kind.lower():
        return False
    return not short[2] or parse_version(short[2]) == version


def cards_named(text: str, cards: Sequence[ModelCard]) -> list[ModelCard]:
    """Those that a full name means, or else a shorthand, in any letter case."""
    folded = text.strip().lower()
    return (
        [card for card in cards if card.name == text]
        or [card for card in cards if card.name.lower() == folded]
        or [card for card in cards if can_mean(folded, card.tier, card.version)]
    )


def parse_version(text: str) -> tuple[int, int, int]:
    """(5, 2, 0) for 5.2."""
    major, minor, patch, *_ = *map(int, text.split(".")), 0, 0
    return major, minor, patch
