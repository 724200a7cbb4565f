"""Reads the few HDF5 structures that MinKNOW and ont_fast5_api write, with no HDF5 library.

Those are the oldest in version 3.0 of the HDF5 File Format Specification, whose names are used
here: superblock 0, version 1 object headers and B-trees, and local and global heaps. Anything else,
damage included, raises one of `FAULTS`. The words are for no user: HDF5 gets the file next.
"""

import io
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from porecall.readers.compression import inflate, unshuffle, unvbz

FAULTS = ValueError, LookupError, OverflowError, OSError, struct.error

_SIGNATURE = b"\x89HDF\r\n\x1a\n\0\0\0\0\0\x08\x08\0"  # With version 0, and 8-byte addresses.
_UNDEFINED = (1 << 64) - 1
#: These bound the time and memory that a damaged file can take.
_MAX_SAMPLES = 1 << 24
_MAX_BLOCK_BYTES = 1 << 16
_MAX_BLOCKS = 256
_MAX_NAME_BYTES = 255

_NIL, _DATASPACE, _LINK_INFO, _DATATYPE, _LINK, _LAYOUT, _FILTERS = 0, 1, 2, 3, 6, 8, 11
_ATTRIBUTE, _CONTINUATION, _SYMBOL_TABLE = 12, 16, 17
#: Fill values, group info, comments and times.
_IGNORED = frozenset({_NIL, 4, 5, 10, 13, 18})
_USED = frozenset({_DATASPACE, _LINK_INFO, _DATATYPE, _LAYOUT, _FILTERS, _SYMBOL_TABLE})

_SUPERBLOCK = struct.Struct("<16s8xQ8xQQ8xQ")
_HEADER = struct.Struct("<BxH4xI4x")
_MESSAGE = struct.Struct("<HHB3x")
_ATTRIBUTE_HEAD = struct.Struct("<BxHHH")
_PAIR = struct.Struct("<QQ")
_LOCAL_HEAP = struct.Struct("<5s3xQ8xQ")
_GLOBAL_HEAP = struct.Struct("<5s3xQ")
_HEAP_OBJECT = struct.Struct("<H6xQ")
_HEAP_TEXT = struct.Struct("<IQI")
_TREE_NODE = struct.Struct("<4sBBH16x")
#: A key and a child, in the trees of groups and of chunks.
_TREE_ENTRIES = struct.Struct("<8xQ"), struct.Struct("<IIQQQ")
_SYMBOL_NODE = struct.Struct("<5sxH")
_SYMBOL = struct.Struct("<QQ24x")


def _integer(size: int, is_signed: bool) -> bytes:
    return struct.pack("<BB2xI2xH", 0x10, 8 * is_signed, size, 8 * size)


#: The datatype messages of little-endian numbers, and their codes in `struct`.
_NUMBERS = {_integer(struct.calcsize(code), code.islower()): code for code in "bBhHiIqQ"} | {
    bytes.fromhex("11201f00 04000000 0000 2000 17080017 7f000000"): "f",
    bytes.fromhex("11203f00 08000000 0000 4000 340b0034 ff030000"): "d",
}
_INT16 = _integer(2, True)

#: The addresses of a group's members, in the order in which HDF5 lists them.
Links = dict[bytes, int]
#: Is given the file and an attribute's stored bytes.
_Decoder = Callable[["_File", bytes], Any]
_Attributes = dict[bytes, tuple[_Decoder, bytes]]


def open_root(stream: BinaryIO, list_root: Callable[[], Links]) -> "Node":
    """MinKNOW indexes the root's members in a newer way, and `list_root` is then asked for them."""
    file = _File(stream)
    signature, base, end, driver, root = _SUPERBLOCK.unpack(file.at(0, _SUPERBLOCK.size))
    _expect((signature, base, driver) == (_SIGNATURE, 0, _UNDEFINED) and end <= file.size)
    return Node(file, root, list_root)


def _expect(condition: object) -> None:
    if not condition:
        raise ValueError("not plain HDF5")


class _File:
    def __init__(self, stream: BinaryIO) -> None:
        self._seek, self._read = stream.seek, stream.read
        self.size = stream.seek(0, io.SEEK_END)
        self._heap_address, self._heap = _UNDEFINED, dict[int, bytes]()

    def at(self, address: int, size: int, limit: int = _MAX_BLOCK_BYTES) -> bytes:
        self._seek(address)
        if not 0 <= size <= limit or len(data := self._read(size)) < size:
            raise ValueError("out of bounds")
        return data

    def leaves(self, address: int, kind: int) -> list[tuple[int, ...]]:
        """The entries of a B-tree in their order, each ending in its child's address."""
        entry, nodes, seen = _TREE_ENTRIES[kind], [address], set()
        while True:
            entries: list[tuple[int, ...]] = []
            levels = set()
            for node in nodes:
                mark, found_kind, level, count = _TREE_NODE.unpack(self.at(node, _TREE_NODE.size))
                _expect(mark == b"TREE" and found_kind == kind and count <= 64 and node not in seen)
                entries += entry.iter_unpack(self.at(node + _TREE_NODE.size, count * entry.size))
                seen.add(node)
                levels.add(level)
            _expect(len(levels) == 1)
            if not level:
                return entries
            nodes = [each[-1] for each in entries]

    def symbols(self, tree: int, heap: int) -> Links:
        mark, size, start = _LOCAL_HEAP.unpack(self.at(heap, _LOCAL_HEAP.size))
        _expect(mark == b"HEAP\0")
        names, links, last = self.at(start, size, min(self.size, 1 << 26)), {}, b""
        for (node,) in self.leaves(tree, 0):
            mark, count = _SYMBOL_NODE.unpack(self.at(node, _SYMBOL_NODE.size))
            _expect(mark == b"SNOD\1" and count)
            for at, address in _SYMBOL.iter_unpack(self.at(node + 8, count * _SYMBOL.size)):
                name = names[at : names.index(0, at, at + _MAX_NAME_BYTES)]
                _expect(name > last)
                links[last := name] = address
        return links

    def text(self, stored: bytes) -> bytes:
        """A string of variable length."""
        length, address, index = _HEAP_TEXT.unpack_from(stored)
        if not length:
            return b""
        if address != self._heap_address:
            mark, size = _GLOBAL_HEAP.unpack(self.at(address, _GLOBAL_HEAP.size))
            _expect(mark == b"GCOL\1")
            self._heap_address, self._heap = address, _heap_objects(self.at(address, size))
        _expect(len(text := self._heap[index]) == length)
        return text.partition(b"\0")[0]


@lru_cache(16)
def _heap_objects(heap: bytes) -> dict[int, bytes]:
    objects, at = {}, _GLOBAL_HEAP.size
    while at + _HEAP_OBJECT.size <= len(heap):
        index, size = _HEAP_OBJECT.unpack_from(heap, at)
        if not index:  # The free space.
            break
        objects[index] = heap[at + 16 : at + 16 + size]
        at += 16 + _padded(size)
    return objects


class Node:
    """A group or a dataset, as `fast5_layout.Node` describes."""

    def __init__(
        self, file: _File, address: int, list_members: Callable[[], Links] | None = None
    ) -> None:
        self._file, self._list_members = file, list_members
        self._links: Links | None = None
        self._attributes: _Attributes = {}
        self._messages: dict[int, bytes] = {}
        self._link_messages: list[bytes] = []
        version, expected, size = _HEADER.unpack(file.at(address, _HEADER.size))
        blocks = [(address + _HEADER.size, size)]
        for block in blocks:
            count, attributes, others = _parse_block(file.at(*block))
            expected -= count
            self._attributes = attributes | self._attributes if self._attributes else attributes
            for kind, body in others:
                if kind == _CONTINUATION:
                    _expect(len(blocks) < _MAX_BLOCKS)
                    blocks.append(_PAIR.unpack_from(body))
                elif kind == _LINK:
                    self._link_messages.append(body)
                else:
                    self._messages[kind] = body
        _expect(version == 1 and not expected)

    def members(self) -> Links:
        if self._links is None:
            if table := self._messages.get(_SYMBOL_TABLE):
                self._links = self._file.symbols(*_PAIR.unpack_from(table))
            else:
                info = self._messages[_LINK_INFO]
                if _PAIR.unpack_from(info, 2 + 8 * (info[1] & 1))[0] == _UNDEFINED:
                    self._links = dict(sorted(map(_link, self._link_messages)))
                elif self._list_members:
                    self._links = self._list_members()
                else:
                    raise ValueError("a fractal heap")
        return self._links

    def member(self, name: bytes) -> "Node":
        return Node(self._file, self.members()[name])

    def attribute(self, name: bytes) -> Any:
        if found := self._attributes.get(name):
            return found[0](self._file, found[1])
        return None

    def signal(self) -> NDArray[np.int16]:
        (samples,) = _shape(self._messages[_DATASPACE])
        layout = self._messages[_LAYOUT]
        _expect(samples <= _MAX_SAMPLES and self._messages[_DATATYPE].startswith(_INT16))
        if layout.startswith(b"\3\1"):  # Contiguous.
            address, size = _PAIR.unpack_from(layout, 2)
            _expect(size == 2 * samples and _FILTERS not in self._messages)
            data = bytearray(self._file.at(address, size, size))
        else:
            data = bytearray().join(self._chunks(layout, samples))
        return np.frombuffer(data, "<i2")

    def _chunks(self, layout: bytes, samples: int) -> Iterator[bytes]:
        start, tree, each, width = struct.unpack_from("<3sQII", layout)
        _expect(start == b"\3\2\2" and width == 2 and 0 < each <= _MAX_SAMPLES)
        filters = _filters(self._messages.get(_FILTERS, b"\1\0"))
        places = zip(range(0, samples, each), self._file.leaves(tree, 1), strict=True)
        for first, (size, skipped_filters, stated_first, zero, address) in places:
            _expect((skipped_filters, stated_first, zero) == (0, first, 0))
            data = self._file.at(address, size, 5 * each + 1000)
            for undo in filters:
                data = undo(data, 2 * each)
            # MinKNOW does not fill up the last chunk.
            _expect(len(data) in (2 * each, wanted := 2 * min(each, samples - first)))
            yield data[:wanted]


# Most of a file's metadata is that of the file before, byte for byte, hence these caches.
@lru_cache(128)
def _parse_block(block: bytes) -> tuple[int, _Attributes, list[tuple[int, bytes]]]:
    """Of one block of an object header: its number of messages, its attributes, and the rest."""
    attributes: _Attributes = {}
    others = []
    at = count = 0
    while at < len(block):
        kind, size, flags = _MESSAGE.unpack_from(block, at)
        body = block[at + 8 : (at := at + 8 + size)]
        count += 1
        if flags & ~5:  # Any but "constant" and "do not share".
            raise ValueError("a shared message")
        if kind == _ATTRIBUTE:
            _, name_size, type_size, space_size = _ATTRIBUTE_HEAD.unpack_from(body)
            end = 8 + (name_size + 7 & -8) + (type_size + 7 & -8) + (space_size + 7 & -8)
            name, decode = _describe(body[:end])
            attributes[name] = decode, body[end:]
        elif kind not in _IGNORED:
            _expect(kind in _USED or kind in (_LINK, _CONTINUATION))
            others.append((kind, body))
    _expect(at == len(block))
    return count, attributes, others


@lru_cache(512)
def _describe(head: bytes) -> tuple[bytes, _Decoder]:
    """An attribute's name and decoder, from its message up to the value."""
    version, name_size, type_size, _ = _ATTRIBUTE_HEAD.unpack_from(head)
    _expect(version == 1 and head.index(0, 8) == 7 + name_size)
    at = 8 + _padded(name_size)
    kind, shape = head[at : at + type_size], _shape(head[at + _padded(type_size) :])
    return head[8 : 7 + name_size], _decoder(kind) if shape in ((), (1,)) else _undecodable


def _decoder(kind: bytes) -> _Decoder:
    family, bits, size = struct.unpack_from("<BHxI", kind)
    if code := _NUMBERS.get(kind):
        unpack = struct.Struct("<" + code).unpack_from
        if code == "Q":  # As HDF5 converts it.
            return lambda _, stored: min(unpack(stored)[0], (1 << 63) - 1)
        return lambda _, stored: unpack(stored)[0]
    if family == 0x13 and size:
        unpack = struct.Struct(f"{size}s").unpack_from
        return lambda _, stored: unpack(stored)[0].rstrip(b"\0")
    if family == 0x19 and bits & 15 == 1:
        return _File.text
    if family == 0x18 and (code := _NUMBERS.get(kind[8:20])):  # An enumeration.
        names, at = [], 20
        for _ in range(bits):
            names.append(kind[at : kind.index(0, at)].decode())
            at += _padded(len(names[-1].encode()) + 1)
        labels = dict(zip(struct.unpack(f"<{bits}{code}", kind[at:]), names, strict=True))
        unpack = struct.Struct("<" + code).unpack_from
        return lambda _, stored: labels.get(unpack(stored)[0])
    return _undecodable


def _undecodable(file: _File, stored: bytes) -> None:
    raise ValueError("an unusual attribute")


def _shape(dataspace: bytes) -> tuple[int, ...]:
    version, rank, has_limits = dataspace[:3]
    sizes = struct.unpack_from(f"<{rank * (1 + has_limits)}Q", dataspace, 8)
    _expect(version == 1 and has_limits < 2 and sizes[:rank] <= sizes[-rank:])
    return sizes[:rank]


def _link(message: bytes) -> tuple[bytes, int]:
    """Its flags may tell of an order of creation and of a character set, and of nothing else."""
    version, flags = message[:2]
    _expect(version == 1 and not flags & ~0x14)
    at = 2 + 8 * bool(flags & 4) + bool(flags & 0x10)
    name, address = struct.unpack_from(f"<x{message[at]}sQ", message, at)
    _expect(name and 0 not in name)
    return name, address


@lru_cache(16)
def _filters(pipeline: bytes) -> list[Callable[[bytes, int], bytes]]:
    """What undoes each filter, the last first. It is given the data and the chunk's size."""
    version, count = pipeline[:2]
    _expect(version == 1)
    filters: list[Callable[[bytes, int], bytes]] = []
    at = 8
    for _ in range(count):
        number, name_size, value_count = struct.unpack_from("<HH2xH", pipeline, at)
        values = struct.unpack_from(f"<{value_count}I", pipeline, at := at + 8 + name_size)
        at += _padded(4 * value_count)
        if number == 32020:  # The versions of VBZ differ only for integers of one byte.
            _expect(values[:3] in ((0, 2, 1), (1, 2, 1)) and values[3])
        elif number == 2:
            _expect(values == (2,))
        filters.append({1: inflate, 2: unshuffle, 32020: unvbz}[number])
    return filters[::-1]


def _padded(size: int) -> int:
    return size + 7 & -8
