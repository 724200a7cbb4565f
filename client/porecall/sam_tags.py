"""SAM's optional fields, to and from text and BAM. A value's Python type gives its SAM type."""

import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: By their two-letter names: int, float, str, `Letter`, or a one-dimensional array.
Tags = dict[str, Any]

_ARRAY_TYPES = {
    code: np.dtype(kind)
    for code, kind in zip("cCsSiIf", ("i1", "u1", "<i2", "<u2", "<i4", "<u4", "<f4"), strict=True)
}
_ARRAY_CODES = {kind: code for code, kind in _ARRAY_TYPES.items()}
_FIELD = re.compile(r"([A-Za-z][A-Za-z0-9]):([AifZHB]):(.*)")
_FLOAT, _INT, _UNSIGNED = (struct.Struct(f"<2sc{code}").pack for code in "fiI")
_BYTE_WORDS = np.array([f",{number}" for number in range(256)], "S4")


class Letter(str):
    """One character, of SAM's type A."""


def pack(tags: Tags) -> list[bytes]:
    parts = []
    for name, value in tags.items():
        if isinstance(value, str):
            text = f"{name}A{value}" if type(value) is Letter else f"{name}Z{value}\0"
            parts.append(text.encode(errors="surrogateescape"))
        elif isinstance(value, float):
            parts.append(_FLOAT(name.encode(), b"f", value))
        elif isinstance(value, np.ndarray):
            start = f"{name}B{_ARRAY_CODES[value.dtype]}".encode()
            parts += start, len(value).to_bytes(4, "little"), value.tobytes()
        elif value < 2**31:
            parts.append(_INT(name.encode(), b"i", value))
        else:
            parts.append(_UNSIGNED(name.encode(), b"I", value))
    return parts


def spell(tags: Tags) -> str:
    words = []
    for name, value in tags.items():
        if isinstance(value, str):
            words.append(f"{name}:{'A' if type(value) is Letter else 'Z'}:{value}")
        elif isinstance(value, float):
            words.append(f"{name}:f:{value:g}")
        elif isinstance(value, np.ndarray):
            words.append(f"{name}:B:{_ARRAY_CODES[value.dtype]}{spell_numbers(value)}")
        else:
            words.append(f"{name}:i:{value}")
    return "\t".join(words)


def spell_numbers(numbers: NDArray[Any]) -> str:
    """Each with a comma before it."""
    if numbers.dtype.kind == "f":
        return "".join(f",{number:g}" for number in numbers.tolist())
    if len(numbers) and numbers.min() >= 0 and numbers.max() < len(_BYTE_WORDS):
        return _BYTE_WORDS.take(numbers).tobytes().translate(None, b"\0").decode()
    return "".join(f",{number}" for number in numbers.tolist())


def parse(fields: list[str]) -> Tags:
    """Fields that are not well-formed tags are left out."""
    tags = {}
    for found in filter(None, map(_FIELD.fullmatch, fields)):
        name, kind, text = found.groups()
        try:
            tags[name] = _value(kind, text)
        except (ValueError, KeyError, OverflowError, struct.error):
            continue
    return tags


def header_fields(line: str) -> dict[str, str]:
    """Those of a header line such as @RG."""
    return {field[:2]: field[3:] for field in line.split("\t")[1:]}


def parse_numbers(text: str, kind: np.dtype[Any]) -> NDArray[Any]:
    """The reverse of `spell_numbers`."""
    return np.loadtxt([text[1:]], kind, delimiter=",", ndmin=1) if text[1:] else np.empty(0, kind)


def _value(kind: str, text: str) -> Any:
    if kind == "B":
        return parse_numbers(text[1:], _ARRAY_TYPES[text[:1]])
    if kind in "if":
        number = int(text) if kind == "i" else float(text)
        pack({"xx": number})  # Raises if BAM could not hold it.
        return number
    return Letter(text) if kind == "A" and len(text) == 1 and text.isascii() else text
