"""One GPU as CUDA and ONNX Runtime see it. This is all that cannot run without one."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import onnx
from numba import cuda

from porecall.errors import UsageError
from porecall_server.runtime import onnxruntime, session_options

_PROVIDER = "CUDAExecutionProvider"
_SAME_AS_REQUESTED = 1


def find_devices(numbers: Sequence[int]) -> list["Device"]:
    """The GPUs of these numbers, or all if there are none."""
    if _PROVIDER not in onnxruntime.get_available_providers():
        raise UsageError("onnxruntime is installed in place of onnxruntime-gpu")
    count = len(cuda.gpus)
    if missing := [number for number in numbers or [0] if number >= count]:
        raise UsageError(f"there is no GPU {missing[0]}; the driver shows {count}")
    onnxruntime.set_default_logger_severity(4)  # Failures come back as exceptions.
    with redirect_stdout(sys.stderr):  # A private server's stdout is for its client.
        onnxruntime.preload_dlls()
    return [Device(number) for number in numbers or range(count)]


class Device:
    """Its methods are for use inside `with device.current:`."""

    #: ONNX Runtime's name for this kind of memory.
    kind = "cuda"

    def __init__(self, number: int) -> None:
        self.number = number
        self.current = cuda.gpus[number]
        self.name: str = self.current.name

    def free_bytes(self) -> int:
        return int(cuda.current_context().get_memory_info().free)

    def address(self, array: Any) -> int:
        return int(array.device_ctypes_pointer.value)

    def limit_networks(self, most_bytes: int) -> None:
        """Make one arena for all sessions. A limit given to each would grow with the models."""
        memory = onnxruntime.OrtMemoryInfo(
            "Cuda",
            onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR,
            self.number,
            onnxruntime.OrtMemType.DEFAULT,
        )
        arena = onnxruntime.OrtArenaCfg(most_bytes, _SAME_AS_REQUESTED, -1, -1)
        onnxruntime.create_and_register_allocator_v2(_PROVIDER, memory, {}, arena)

    def open_session(self, model: onnx.ModelProto) -> Any:
        options = session_options()
        options.add_session_config_entry("session.use_env_allocators", "1")
        settings = {
            "device_id": self.number,
            # The default tries every algorithm again whenever a pass has another shape.
            "cudnn_conv_algo_search": "HEURISTIC",
            "cudnn_conv1d_pad_to_nc1d": 1,
        }
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, [(_PROVIDER, settings)], enable_fallback=False
        )
        session.disable_fallback()  # Older versions ignore the argument.
        if _PROVIDER not in session.get_providers():
            raise UsageError("ONNX Runtime cannot load its CUDA libraries")
        return session
