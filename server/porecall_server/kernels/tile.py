"""The matrix product of a few rows with one panel of 64 columns, kept in registers.

int8 sums are exact integers on every instruction set, so all CPUs give the same answer.
"""

import math
import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from porecall_server.kernels.vector import broadcast, call_llvm, element_pointer, shuffle

PANEL_COLUMNS = 64
#: Each 32-bit lane sums this many products at once, so weights are stored in groups of four.
DEPTH_GROUP = 4

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


def _as(builder: ir.IRBuilder, vector: ir.Value, element: ir.IntType) -> ir.Value:
    count = vector.type.count * vector.type.element.width // element.width
    return builder.bitcast(vector, ir.VectorType(element, count))


def _splat(like: ir.Value, value: int) -> ir.Value:
    return like.type([value] * like.type.count)


def _centred(builder: ir.IRBuilder, inputs: ir.Value) -> ir.Value:
    """Turn bytes 0..255 into -128..127."""
    inputs = _as(builder, inputs, _I8)
    return builder.xor(inputs, _splat(inputs, -128))


def _dot_vnni(
    builder: ir.IRBuilder, sums: ir.Value, inputs: ir.Value, weights: ir.Value
) -> ir.Value:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}"
    return call_llvm(builder, name, sums.type, sums, inputs, weights)


def _dot_avx2(
    builder: ir.IRBuilder, sums: ir.Value, inputs: ir.Value, weights: ir.Value
) -> ir.Value:
    # vpmaddubsw saturates at 32767. With the input's sign moved to the weight, a pair of products
    # is at most 2 · 128 · 127, which fits.
    signed = _centred(builder, inputs)
    size = call_llvm(builder, "llvm.abs.v32i8", signed.type, signed, ir.IntType(1)(0))
    flipped = call_llvm(
        builder, "llvm.x86.avx2.psign.b", signed.type, _as(builder, weights, _I8), signed
    )
    pairs = call_llvm(builder, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(_I16, 16), size, flipped)
    fours = call_llvm(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, _splat(pairs, 1))
    return builder.add(sums, fours)


def _dot_arm(
    builder: ir.IRBuilder, sums: ir.Value, inputs: ir.Value, weights: ir.Value
) -> ir.Value:
    operands = _centred(builder, inputs), _as(builder, weights, _I8)
    return call_llvm(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *operands)


def _dot_portable(
    builder: ir.IRBuilder, sums: ir.Value, inputs: ir.Value, weights: ir.Value
) -> ir.Value:
    wide = ir.VectorType(_I32, sums.type.count * DEPTH_GROUP)
    products = builder.mul(
        builder.sext(_centred(builder, inputs), wide),
        builder.sext(_as(builder, weights, _I8), wide),
    )
    for _ in range(2):
        count = products.type.count
        products = builder.add(
            *(shuffle(builder, products, products, range(first, count, 2)) for first in (0, 1))
        )
    return builder.add(sums, products)


def _dot_floats(
    builder: ir.IRBuilder, sums: ir.Value, inputs: ir.Value, weights: ir.Value
) -> ir.Value:
    floats = ir.VectorType(ir.FloatType(), sums.type.count)
    operands = (builder.bitcast(value, floats) for value in (inputs, weights, sums))
    total = call_llvm(builder, f"llvm.fmuladd.v{floats.count}f32", floats, *operands)
    return builder.bitcast(total, sums.type)


Dot = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]


@dataclass(frozen=True)
class InstructionSet:
    name: str
    #: Adds to each lane of `sums` the products of that lane's four input and four weight bytes.
    dot: Dot
    #: What `dot` subtracts from each input byte first.
    input_offset: int
    #: A block of `rows` by `vectors` registers of `lanes` sums fills the register file.
    lanes: int
    rows: int
    vectors: int


def _best_instruction_set() -> InstructionSet:
    listed = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    features = set(listed.split(","))
    if "+avx512vnni" in features:
        return InstructionSet("AVX-512 VNNI", _dot_vnni, 0, lanes=16, rows=6, vectors=4)
    if "+avxvnni" in features:
        return InstructionSet("AVX-VNNI", _dot_vnni, 0, lanes=8, rows=6, vectors=2)
    if "+avx2" in features:
        return InstructionSet("AVX2", _dot_avx2, 128, lanes=8, rows=4, vectors=2)
    # LLVM lists no features on macOS, where every Arm CPU has the instruction.
    if "+dotprod" in features or (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return InstructionSet("Arm dot product", _dot_arm, 128, lanes=4, rows=6, vectors=4)
    return InstructionSet("portable", _dot_portable, 128, lanes=4, rows=4, vectors=2)


INSTRUCTION_SET = _best_instruction_set()
TILE_ROWS = INSTRUCTION_SET.rows


def aligned_empty(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An array at the start of a cache line: a load that straddles two lines costs double."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_empty(*array.shape, dtype=array.dtype)
    copy[...] = array
    return copy


def pack_panels(weights: NDArray[np.int8], zero_point: int) -> NDArray[np.int32]:
    """Lay out [panels, 64, depth] weights, within ±127, as [panels, 1 + depth / 4, 64].

    A panel's first row holds the value that its sums start from, which cancels the inputs'
    zero point. In the other rows, each element is four successive weights of one column.
    """
    start = (INSTRUCTION_SET.input_offset - zero_point) * weights.sum(2, dtype=np.int32)
    groups = np.ascontiguousarray(weights).view(np.int32).transpose(0, 2, 1)
    return np.concatenate([start[:, None], groups], axis=1)


def _emit_tile(
    builder: ir.IRBuilder,
    dot: Dot,
    rows: list[ir.Value],
    first_sums: ir.Value | None,
    lines: ir.Value,
    depth: ir.Value,
    outs: list[ir.Value],
) -> None:
    """Emit the loop over depth for each block of registers. All pointers are to 32-bit words."""
    isa = INSTRUCTION_SET
    vector, block = ir.VectorType(_I32, isa.lanes), isa.vectors * isa.lanes
    with cgutils.for_range_slice(builder, _I64(0), _I64(PANEL_COLUMNS), _I64(block)) as (left, _):

        def registers(line: ir.Value) -> list[ir.Value]:
            vectors = builder.bitcast(builder.gep(line, [left]), vector.as_pointer())
            return [builder.gep(vectors, [_I64(index)]) for index in range(isa.vectors)]

        starts = (
            [vector(None)] * isa.vectors
            if first_sums is None
            else [builder.load(at, align=4) for at in registers(first_sums)]
        )
        sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            line = builder.gep(lines, [builder.mul(loop.index, _I64(PANEL_COLUMNS))])
            weights = [builder.load(at, align=4) for at in registers(line)]
            for row, row_sums in zip(rows, sums, strict=True):
                word = builder.load(builder.gep(row, [loop.index]), align=1)
                inputs = broadcast(builder, word, isa.lanes)
                for slot, weight in zip(row_sums, weights, strict=True):
                    builder.store(dot(builder, builder.load(slot), inputs, weight), slot)
        for out, row_sums in zip(outs, sums, strict=True):
            for at, slot in zip(registers(out), row_sums, strict=True):
                builder.store(builder.load(slot), at, align=4)


def _row_pointers(
    context: Any, builder: ir.IRBuilder, array_type: Any, array: ir.Value, offset: ir.Value
) -> list[ir.Value]:
    """Point at an element of an array, and at those below it in a tile's other rows."""
    shape = context.make_array(array_type)(context, builder, array).shape
    width = builder.extract_value(shape, array_type.ndim - 1)
    offsets = (builder.add(offset, builder.mul(_I64(row), width)) for row in range(TILE_ROWS))
    pointers = (element_pointer(context, builder, array_type, array, at) for at in offsets)
    return [builder.bitcast(pointer, _I32.as_pointer()) for pointer in pointers]


@intrinsic
def multiply_tile(
    typing: Any, inputs: Any, first_row: Any, rows: Any, panels: Any, panel: Any, out: Any
) -> Any:
    """out[r] = (inputs[first_row + r] - zero point) · panels[panel], for r < rows <= TILE_ROWS.

    `inputs` is uint8 [any, depth], `panels` is from `pack_panels`, and `out` is int32 [rows, 64].
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        depth = builder.extract_value(
            context.make_array(inputs)(context, builder, args[0]).shape, 1
        )
        groups = builder.udiv(depth, _I64(DEPTH_GROUP))
        size = builder.mul(builder.add(groups, _I64(1)), _I64(PANEL_COLUMNS))
        starts = element_pointer(context, builder, panels, args[3], builder.mul(args[4], size))
        lines = builder.gep(starts, [_I64(PANEL_COLUMNS)])
        ins = _row_pointers(context, builder, inputs, args[0], builder.mul(args[1], depth))
        outs = _row_pointers(context, builder, out, args[5], _I64(0))
        for count in range(1, TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", args[2], _I64(count))):
                dot = INSTRUCTION_SET.dot
                _emit_tile(builder, dot, ins[:count], starts, lines, groups, outs[:count])

    return types.void(inputs, types.intp, types.intp, panels, types.intp, out), generate


@intrinsic
def multiply_float_tile(
    typing: Any, inputs: Any, at: Any, panel: Any, start: Any, depth: Any, out: Any, to: Any
) -> Any:
    """Multiply [TILE_ROWS, depth] float32 values by [depth, 64], adding in the order of depth.

    Each array is followed by the offset of the corner of the part to use. A panel is contiguous.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        ins = _row_pointers(context, builder, inputs, *args[:2])
        lines, *_ = _row_pointers(context, builder, panel, *args[2:4])
        outs = _row_pointers(context, builder, out, *args[5:])
        _emit_tile(builder, _dot_floats, ins, None, lines, args[4], outs)

    return types.void(inputs, types.intp, panel, types.intp, types.intp, out, types.intp), generate
