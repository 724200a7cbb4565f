"""Makes text from signal files safe in each kind of field.

A character that the field cannot hold is percent-encoded, as in a URL. Empty text is `unknown`.
"""

import functools
import re

_MAX_NAME_LENGTH = 254
# The SAM specification's patterns for a Z tag or header value, for QNAME and for RNAME.
_NOT_IN_VALUE = re.compile(r"[^ -~]")
_NOT_IN_NAME = re.compile(r"[^!-?A-~]")
_NOT_IN_CONTIG = re.compile(r"^[*=]|[^0-9A-Za-z!#$%&*+./:;=?@^_|~-]")
_NOT_IN_WORD = re.compile(r"[^!-<>-~]")
# A quote opens a quoted cell for most table readers, and a spreadsheet runs what starts with =+-@.
_NOT_IN_CELL = re.compile(r'^[=+\-@]|["\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]')


def _percent(match: re.Match[str]) -> str:
    # Python gives the bytes of a file name that is not UTF-8 as these surrogates.
    errors = "surrogateescape" if "\udc80" <= match[0] <= "\udcff" else "surrogatepass"
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors=errors))


def name(read_id: str) -> str:
    """A read's name, the same in every format."""
    return _NOT_IN_NAME.sub(_percent, read_id)[:_MAX_NAME_LENGTH] or "unknown"


@functools.lru_cache(256)
def value(text: str) -> str:
    """A SAM tag's or header field's value."""
    return _NOT_IN_VALUE.sub(_percent, text) or "unknown"


@functools.lru_cache(256)
def contig(text: str) -> str:
    return _NOT_IN_CONTIG.sub(_percent, text) or "unknown"


def word(text: str) -> str:
    """The value in a list of key=value separated by spaces."""
    return _NOT_IN_WORD.sub(_percent, text) or "unknown"


@functools.lru_cache(256)
def cell(text: str) -> str:
    """A cell of a tab-separated table, in UTF-8."""
    return _NOT_IN_CELL.sub(_percent, text) or "unknown"
