"""A set of read ids at 12 bytes each, since a run may have a hundred million."""

import hashlib
from collections import defaultdict

import numpy as np

#: Among a billion reads, the chance that any two share a digest is below 1e-11.
DIGEST_BYTES = 12
_BUCKET_MASK = 0x3FFF


def digest(read_id: str) -> bytes:
    text = read_id.encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=DIGEST_BYTES).digest()


def _bucket(key: bytes) -> int:
    return (key[0] | key[1] << 8) & _BUCKET_MASK


class IdSet:
    """Digests lie end to end in buckets, each short enough to search as one string of bytes."""

    def __init__(self, digests: bytes = b"") -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._new = bytearray()
        rows = np.frombuffer(digests, "<u2").reshape(-1, DIGEST_BYTES // 2)
        buckets = rows[:, 0] & _BUCKET_MASK
        order, counts = buckets.argsort(kind="stable"), np.bincount(buckets)
        for bucket, members in enumerate(np.split(order, counts.cumsum()[:-1])):
            self._buckets[bucket] += rows[members].tobytes()

    def __contains__(self, key: bytes) -> bool:
        return key in self._buckets.get(_bucket(key), b"")

    def add(self, key: bytes) -> None:
        self._buckets[_bucket(key)] += key
        self._new += key

    def take_new(self) -> bytes:
        """The digests added since this was last called."""
        new, self._new = bytes(self._new), bytearray()
        return new
