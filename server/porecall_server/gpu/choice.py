"""Reads `--device`, and finds out cheaply whether there can be a GPU at all."""

import ctypes
import re
import sys
from dataclasses import dataclass

from porecall.card import CrfDecoding, ModelCard
from porecall.errors import UsageError

#: The decoder holds four numbers for each state in a block's 48 kB of shared memory.
MOST_STATES = 1024


@dataclass(frozen=True)
class DeviceChoice:
    text: str = "cpu"
    #: The GPUs to use. None are named where all are wanted.
    numbers: tuple[int, ...] = ()
    #: The most to take of each one's memory.
    memory_bytes: int | None = None

    @classmethod
    def parse(cls, text: str, memory_gb: float | None = None) -> "DeviceChoice":
        plain = "".join(text.lower().split())
        found = re.fullmatch(r"auto|cpu|cuda(?::all|:auto|:(\d{1,4}(?:,\d{1,4})*))?", plain)
        if not found:
            raise UsageError(f"--device takes auto, cpu, cuda:all or cuda:0,1, not {text!r}")
        if memory_gb is not None and not 0.1 <= memory_gb <= 1e4:
            raise UsageError("--gpu-memory takes a number of gigabytes, from 0.1 up")
        numbers = sorted({int(number) for number in re.findall(r"\d+", found[1] or "")})
        return cls(plain, tuple(numbers), int(memory_gb * 1e9) if memory_gb else None)


def has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def suits_gpu(card: ModelCard) -> bool:
    """Other models stay on the CPU, also where there is a GPU."""
    return (
        card.task == "basecall"
        and isinstance(card.decoding, CrfDecoding)
        and 4**card.decoding.state_len <= MOST_STATES
    )
