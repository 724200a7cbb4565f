"""Opens the GPUs that were asked for, or says why it cannot."""

import importlib.util
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from porecall.errors import UsageError
from porecall_server.gpu.choice import DeviceChoice, has_driver

if TYPE_CHECKING:
    from porecall_server.gpu.worker import Gpu

log = logging.getLogger(__name__)

_NO_DRIVER = "there is no NVIDIA driver"
_EXTRAS = "porecall[cuda], or porecall[cuda12] for a V100 or a driver older than 580"


def open_gpus(
    choice: DeviceChoice, prove: "Callable[[list[Gpu]], object]"
) -> "tuple[list[Gpu], str]":
    """Give GPUs on which `prove` has worked. Only `auto` may give none, and with the reason."""
    if choice.text == "cpu":
        return [], ""
    if choice.text == "auto" and not has_driver():
        return [], _NO_DRIVER
    try:
        prove(gpus := _open(choice))
    except Exception as error:  # CUDA's libraries have no common base for their errors.
        cause = " ".join(str(error).split()) or type(error).__name__
        if choice.text != "auto":
            raise UsageError(f"cannot use --device {choice.text}: {cause}") from None
        log.warning("taking the CPU, since the GPU cannot be used: %s", cause)
        return [], "the GPU cannot be used"
    return gpus, ""


def _open(choice: DeviceChoice) -> "list[Gpu]":
    if not has_driver():
        raise UsageError(_NO_DRIVER)
    if not importlib.util.find_spec("numba_cuda"):
        raise UsageError(f"NVIDIA's libraries are missing; install {_EXTRAS}")
    from porecall_server.gpu.device import find_devices
    from porecall_server.gpu.worker import Gpu

    return [Gpu(device, choice.memory_bytes) for device in find_devices(choice.numbers)]
