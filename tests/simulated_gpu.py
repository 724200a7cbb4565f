"""`basecall-server` with a stand-in for `gpu/device.py`, and the rest of the GPU path as it is.

Kernels run in Numba's CUDA simulator. Graphs run on the CPU, through the same I/O binding.
Import this before anything that imports `numba.cuda`.
"""

import os
import sys
import threading
import warnings
from unittest import mock

import numpy as np

with mock.patch.dict(os.environ, NUMBA_ENABLE_CUDASIM="1"):
    import numba

    numba.config.reload_config()
    from numba import cuda

from numba.cuda.simulator.kernel import BlockManager, BlockThread, FakeCUDAKernel
from numba.cuda.simulator.kernelapi import FakeCUDAModule

from porecall.command import run_command
from porecall_server import cli
from porecall_server.gpu import device, opening
from porecall_server.runtime import open_session

#: Each is a Python thread. An odd number leaves them unequal shares of every loop.
_THREADS = 3
_launching = threading.Lock()


class SimulatedDevice:
    kind, number, name = "cpu", 0, "simulated"
    current = cuda.gpus[0]
    open_session = staticmethod(open_session)

    def free_bytes(self):
        return 10**8

    def address(self, array):
        return array.ctypes.data

    def limit_networks(self, most_bytes):
        assert most_bytes > 0


def _configure(kernel, configuration):
    """The simulator runs one kernel at a time."""

    def launch(*arguments):
        with _launching, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "overflow encountered in scalar")  # Hashes wrap.
            _set_grid(kernel, (configuration[0], _THREADS))(*arguments)

    return launch


def _run_block(manager, block, *arguments):
    """The simulator's own way of meeting at a barrier polls, which takes milliseconds each time."""
    barrier = threading.Barrier(_THREADS, timeout=120)

    def work():
        try:
            manager._f(*arguments)
        except Exception:
            barrier.abort()
            raise

    threads = [BlockThread(work, manager, block, (x, 0, 0), False) for x in range(_THREADS)]
    for thread in threads:
        thread.syncthreads = barrier.wait
        thread.start()
    for thread in threads:
        thread.join()
    if faults := [thread.exception for thread in threads if thread.exception]:
        error, traceback = min(faults, key=lambda f: isinstance(f[0], threading.BrokenBarrierError))
        raise error.with_traceback(traceback)


_set_grid, FakeCUDAKernel.__getitem__ = FakeCUDAKernel.__getitem__, _configure
BlockManager.run = _run_block
# A GPU rounds once, and the simulator twice.
FakeCUDAModule.fma = lambda _, a, b, c: np.float32(np.float64(a) * b + c)

if __name__ == "__main__":
    opening.has_driver = lambda: True
    device.find_devices = lambda numbers: [SimulatedDevice() for _ in numbers or [0]]
    run_command(cli.main)

PROGRAM = sys.executable, __file__
