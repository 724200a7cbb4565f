"""BGZF: gzip in small independent members, so that a file can be cut or extended between them."""

import struct

from isal import isal_zlib

#: As in htslib: even data that does not compress then fits a member of 64 KiB.
BLOCK_BYTES = 0xFF00
END_MARKER = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_MEMBER_START = END_MARKER[:16]
_FRAME_BYTES = 26
#: On real calls, ISA-L is 14 to 25 times as fast as zlib's usual level 6, and 4 to 12% larger.
_LEVEL = 2


def compress(data: bytes | bytearray, deflate: bool) -> bytes:
    """Whole members that hold `data`. Without `deflate` they only frame it."""
    parts = []
    for start in range(0, len(data), BLOCK_BYTES):
        block = data[start : start + BLOCK_BYTES]
        body = isal_zlib.compress(block, _LEVEL, wbits=-15) if deflate else b""
        if not 0 < len(body) < len(block):
            body = (
                struct.pack("<BHH", 1, len(block), len(block) ^ 0xFFFF) + block
            )  # Stored as it is.
        size = struct.pack("<H", len(body) + _FRAME_BYTES - 1)
        parts += [_MEMBER_START, size, body, struct.pack("<II", isal_zlib.crc32(block), len(block))]
    return b"".join(parts)
