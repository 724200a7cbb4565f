"""The most int8 multiply-adds that one core can do: VNNI or Arm's dot product, on registers."""

import time

from llvmlite import ir
from numba import njit
from numba.core import cgutils, types
from numba.extending import intrinsic

from porecall_server.kernels.tile import DEPTH_GROUP, INSTRUCTION_SET
from porecall_server.kernels.vector import broadcast

#: Sums that do not wait for each other, as many as a tile has.
SUMS = INSTRUCTION_SET.rows * INSTRUCTION_SET.vectors
TURNS = 50_000_000


@intrinsic
def dots(typing, turns):
    def generate(context, builder, signature, args):
        def spread(number):
            return broadcast(builder, builder.trunc(number, ir.IntType(32)), INSTRUCTION_SET.lanes)

        # All follow from the argument, and differ, so that none can be computed ahead or shared.
        starts = [spread(builder.add(args[0], args[0].type(at))) for at in range(SUMS)]
        sums = [cgutils.alloca_once_value(builder, start) for start in starts]
        with cgutils.for_range(builder, args[0]):
            for slot in sums:
                total = INSTRUCTION_SET.dot(builder, builder.load(slot), *starts[:2])
                builder.store(total, slot)
        total = starts[0]
        for slot in sums:
            total = builder.xor(total, builder.load(slot))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.int32(types.int64), generate


@njit
def spin(turns):
    return dots(turns)


def seconds():
    start_s = time.perf_counter()
    spin(TURNS)
    return time.perf_counter() - start_s


if __name__ == "__main__":
    rate = TURNS * SUMS * INSTRUCTION_SET.lanes * DEPTH_GROUP / min(seconds() for _ in range(6))
    print(f"{INSTRUCTION_SET.name}: {rate / 1e9:.0f} G multiply-adds a second")
