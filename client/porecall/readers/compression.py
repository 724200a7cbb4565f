"""Undoes the compression methods of BLOW5 and FAST5.

slow5lib trusts the lengths in a record, and exits or writes out of bounds when they are damaged.
Here a damaged record raises an error.
"""

import struct
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from porecall.readers.faults import MAX_READ_SAMPLES, check_length

MAX_RECORD_BYTES = 3 * MAX_READ_SAMPLES
_DAMAGED = "the compressed signal is damaged"
# StreamVByte gives each number 1 to 4 bytes, and packs four such lengths into a control byte.
_LENGTHS = (np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3) + 1
#: For each control byte, which of its four numbers' sixteen bytes are stored.
_STORED = (np.arange(4) < _LENGTHS[..., None]).reshape(256, 16)
#: Numbers decoded at a time, which keeps the temporary arrays in cache. A multiple of 4.
_BLOCK = 1 << 14


def inflate(record: bytes, max_bytes: int = MAX_RECORD_BYTES) -> bytes:
    inflater = isal_zlib.decompressobj()
    with suppress(isal_zlib.error):  # type: ignore[arg-type]
        data = inflater.decompress(record, max_bytes + 1)
        if inflater.eof:
            return data
    raise ValueError("the compressed record is damaged")


def _unzstd(record: bytes, max_bytes: int = MAX_RECORD_BYTES) -> bytes:
    import pyarrow as pa  # It comes with POD5 support, and Python has no zstd before 3.14.

    data = bytearray()
    with pa.CompressedInputStream(pa.BufferReader(record), "zstd") as stream:
        while block := stream.read(1 << 18):
            data += block
            if len(data) > max_bytes:
                raise ValueError("the compressed record is damaged")
    return bytes(data)


def _stream_vbyte(data: bytes, count: int) -> NDArray[np.uint32]:
    position = (count + 3) // 4
    if position + count > len(data):
        raise ValueError(_DAMAGED)
    stream, numbers = np.frombuffer(data, np.uint8), np.zeros(count, "<u4")
    controls = stream[:position]
    for first in range(0, count, _BLOCK):
        block = numbers[first : first + _BLOCK].view(np.uint8)
        stored = _STORED.take(controls[first // 4 : (first + _BLOCK) // 4], axis=0)
        (places,) = stored.ravel()[: len(block)].nonzero()
        if position + len(places) > len(data):
            raise ValueError(_DAMAGED)
        block[places] = stream[position : position + len(places)]
        position += len(places)
    if position != len(data):
        raise ValueError(_DAMAGED)
    return numbers


def _sum_zigzags(codes: NDArray[np.uint32]) -> NDArray[np.int16]:
    """0, 1, 2, 3... stand for steps of 0, -1, 1, -2... from the sample before."""
    steps = ((codes >> 1) ^ -(codes & 1)).view(np.int32)
    # NumPy sums 32-bit integers several times faster than 16-bit ones.
    return steps.cumsum(dtype=np.int32, out=steps).astype(np.int16)


def _plain(data: bytes) -> NDArray[np.int16]:
    return np.frombuffer(data, "<i2").copy()


def _svb_zd(data: bytes) -> NDArray[np.int16]:
    (samples,) = struct.unpack_from("<I", data)
    check_length(samples)
    return _sum_zigzags(_stream_vbyte(data[4:], samples))


def _ex_zd(data: bytes) -> NDArray[np.int16]:
    """One byte a step, after the positions and values of the exceptions that need more."""
    version, samples, dropped_bits, first, exceptions = struct.unpack_from("<BQBHI", data)
    if version:
        raise ValueError(f"version {version} of ex-zd compression is not supported")
    at = 16
    lists = []
    for _ in range(2):
        if exceptions > 1:
            (size,) = struct.unpack_from("<I", data, at)
            lists.append(_stream_vbyte(data[at + 4 : at + 4 + size], exceptions))
            at += 4 + size
        else:
            lists.append(np.frombuffer(data, "<u4", exceptions, at))
            at += 4 * exceptions
    gaps, values = lists
    positions = (gaps.astype(np.int64) + 1).cumsum()
    check_length(samples)
    if samples != 1 + exceptions + len(data) - at or positions.max(initial=0) >= samples:
        raise ValueError(_DAMAGED)
    codes = np.empty(samples, np.uint32)
    ordinary = np.ones(samples, np.bool_)
    ordinary[0] = ordinary[positions] = False
    codes[0], codes[positions] = first, values + 256 & 0xFFFF
    codes[ordinary] = np.frombuffer(data, np.uint8, offset=at)
    signal = _sum_zigzags(codes)
    signal <<= min(dropped_bits, 15)
    return signal


def unvbz(data: bytes, max_bytes: int) -> bytes:
    """VBZ as FAST5 has it: the signal's size in bytes, and then BLOW5's svb-zd inside zstd."""
    if (size := int.from_bytes(data[:4], "little")) > max_bytes or size % 2:
        raise ValueError(_DAMAGED)
    return _sum_zigzags(_stream_vbyte(_unzstd(data[4:], 3 * size), size // 2)).tobytes()


def unshuffle(data: bytes, max_bytes: int) -> bytes:
    """HDF5 can put all the samples' low bytes before their high ones."""
    return np.frombuffer(data, np.uint8).reshape(2, -1).T.tobytes()


#: As BLOW5's header numbers them.
RECORD_CODECS: tuple[Callable[[bytes], bytes], ...] = (bytes, inflate, _unzstd)
SIGNAL_CODECS: tuple[Callable[[bytes], NDArray[np.int16]], ...] = (_plain, _svb_zd, _ex_zd)
