"""Finds short sequences in many reads at once, allowing for errors."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

#: A, C, G and T are 0 to 3. Any other letter, and padding, is 4 and matches nothing.
Codes = NDArray[np.uint8]
Numbers = NDArray[np.intp]

#: How far into a read adapters, primers and barcodes are looked for, as in Dorado.
END_BASES = 175

_LETTERS = "ACGT"
_CODES = bytes(_LETTERS.index(chr(byte)) if chr(byte) in _LETTERS else 4 for byte in range(256))
_COMPLEMENT_CODES = bytes(3 - code if code < 4 else code for code in _CODES)
_SEED_BASES = 7
#: How many times likelier each further edit makes a match, fitted on random sequence.
_WAYS_TO_EDIT = 5.5
_FALSE_MATCH_RATE = 1e-3
_MAX_ERROR_RATE = 0.3


def encode(text: str, table: bytes = _CODES) -> Codes:
    return np.frombuffer(text.encode("ascii", "replace").translate(table), np.uint8)


def encode_ends(sequences: Sequence[str]) -> Codes:
    """Shape (2, sequences, END_BASES): the starts, then the starts of the reverse complements."""
    fronts = "".join([bases[:END_BASES].ljust(END_BASES) for bases in sequences])
    rears = "".join([bases[: -END_BASES - 1 : -1].ljust(END_BASES) for bases in sequences])
    return np.stack([encode(fronts), encode(rears, _COMPLEMENT_CODES)]).reshape(2, -1, END_BASES)


def kmers(codes: Codes, k: int) -> NDArray[np.uint16]:
    """The number of the k-mer that starts at each place of the last axis. Unknown letters are A."""
    letters, count = (codes & 3).astype(np.uint16), codes.shape[-1] - k + 1
    numbers = letters[..., :count].copy()
    for offset in range(1, k):
        numbers *= 4
        numbers += letters[..., offset : offset + count]
    return numbers


@functools.lru_cache(256)
def allowed_edits(length: int, places: int) -> int:
    """The most edits at which a pattern rarely matches random bases at any of so many places.

    It is -1 if even an exact match is too likely.
    """
    for edits in range(int(_MAX_ERROR_RATE * length), -1, -1):
        if (
            places * math.comb(length, edits) * _WAYS_TO_EDIT**edits
            <= _FALSE_MATCH_RATE * 4**length
        ):
            return edits
    return -1


class Rows:
    """Stretches of sequence, of shape (rows, columns), to be searched together.

    This is Myers' bit-vector algorithm with the text along the bits. All rows lie end to end in
    one Python integer, so a letter of the pattern costs a few operations whatever their number.
    A spare bit after each row stops carries, so that no row affects another.
    """

    def __init__(self, codes: Codes) -> None:
        self._count, self.columns = codes.shape
        padded = np.full((self._count, self.columns // 8 * 8 + 8), 4, np.uint8)
        padded[:, : self.columns] = codes
        self._planes = np.stack([_pack(padded == code) for code in range(4)])
        self._equal = {letter: _integer(self._planes[i]) for i, letter in enumerate(_LETTERS)}
        self._equal["N"] = _integer(np.bitwise_or.reduce(self._planes))
        row_bytes = self._planes.shape[2]
        self._first_bits = int.from_bytes((1).to_bytes(row_bytes, "little") * self._count, "little")
        self._all_bits = (self._first_bits << self.columns) - self._first_bits

    def search(self, *pattern: str | Codes) -> tuple[Numbers, Numbers]:
        """For each row, the fewest edits that match the pattern, and where that first ends.

        The pattern's parts are text, in which N is any base, or codes of shape (rows, letters).
        """
        ones, length = self._all_bits, 0
        rises = falls = 0  # Where the distance differs from that of the column before.
        for equal in self._letters(pattern):
            same = ((((equal & rises) + rises) ^ rises) | equal | falls) & ones
            grows = (falls | (ones ^ (same | rises))) << 1 | self._first_bits
            rises = ((rises & same) << 1 | (ones ^ (grows | same))) & ones
            falls = grows & same
            length += 1
        distances = (self._unpack(rises) - self._unpack(falls)).cumsum(axis=1, dtype=np.int16)
        last = distances.argmin(axis=1)
        return length + distances[np.arange(self._count), last].astype(np.intp), last + 1

    def _letters(self, pattern: Sequence[str | Codes]) -> Iterator[int]:
        for part in pattern:
            if isinstance(part, str):
                yield from map(self._equal.__getitem__, part)
            else:
                planes = self._planes.reshape(-1, self._planes.shape[2])
                places = part.T.astype(np.intp) * self._count + np.arange(self._count)
                yield from map(_integer, planes.take(places, axis=0))

    def _unpack(self, bits: int) -> NDArray[np.int8]:
        plane = self._planes[0]
        packed = np.frombuffer(bits.to_bytes(plane.size, "little"), np.uint8)
        flags = np.unpackbits(packed, bitorder="little").view(np.int8)
        return flags.reshape(self._count, 8 * plane.shape[1])[:, : self.columns]


def _pack(flags: NDArray[np.bool_]) -> NDArray[np.uint8]:
    return np.packbits(flags, bitorder="little").reshape(len(flags), flags.shape[1] // 8)


def _integer(packed: NDArray[np.uint8]) -> int:
    return int.from_bytes(packed.tobytes(), "little")


class Match(NamedTuple):
    sequence: int
    end: int
    edits: int


def find_inside(sequences: Sequence[str], pattern: str, max_edits: int) -> list[Match]:
    """Matches anywhere in the sequences, in order, of those that share 7 bases with the pattern."""
    width = len(pattern) + 2 * max_edits
    gap = " " * (width + _SEED_BASES)
    codes = encode(gap.join(["", *sequences, ""]))
    numbers, offsets = kmers(codes, _SEED_BASES), _seed_offsets(pattern)
    seeds = np.flatnonzero((offsets >= 0).take(numbers))
    seeds = seeds[codes[seeds] < 4]
    firsts = np.unique(seeds - offsets[numbers[seeds]] - max_edits)
    edits, ends = Rows(sliding_window_view(codes, width)[firsts]).search(pattern)
    starts = np.cumsum([len(gap)] + [len(bases) + len(gap) for bases in sequences])
    matches: list[Match] = []
    for row in np.flatnonzero(edits <= max_edits):
        end = firsts[row] + ends[row]
        index = int(starts.searchsorted(end)) - 1
        match = Match(index, int(end - starts[index]), int(edits[row]))
        if not matches or matches[-1].sequence != index or match.end - matches[-1].end >= width:
            matches.append(match)
        elif match.edits < matches[-1].edits:
            matches[-1] = match
    return matches


@functools.lru_cache(16)
def _seed_offsets(pattern: str) -> Numbers:
    """For each k-mer, where it is in the pattern, or -1."""
    codes, offsets = encode(pattern), np.full(4**_SEED_BASES, -1)
    whole = np.flatnonzero(sliding_window_view(codes, _SEED_BASES).max(axis=1) < 4)
    offsets[kmers(codes, _SEED_BASES)[whole]] = whole
    return offsets
