"""The int8 matrix product of a few rows with one panel of 64 columns, kept in registers.

Sums are exact integers on every instruction set, so all CPUs give the same answer.
"""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic
from numpy.typing import NDArray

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


@dataclass(frozen=True)
class InstructionSet:
    name: str
    #: Adds to each lane of `sums` the products of that lane's four input and four weight bytes.
    dot: Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]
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


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    """Copy to the start of a cache line: a load that straddles two lines costs double."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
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


def _emit_block(
    builder: ir.IRBuilder,
    rows: list[ir.Value],
    panel: ir.Value,
    groups: ir.Value,
    out: ir.Value,
    isa: InstructionSet,
) -> None:
    """Emit the loop over depth for one block of registers. All pointers are to int32."""
    vector = ir.VectorType(_I32, isa.lanes)
    columns = range(0, isa.vectors * isa.lanes, isa.lanes)

    def at(pointer: ir.Value, offset: int) -> ir.Value:
        return builder.bitcast(builder.gep(pointer, [_I64(offset)]), vector.as_pointer())

    starts = [builder.load(at(panel, column), align=4) for column in columns]
    sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in rows]
    with cgutils.for_range(builder, groups) as loop:
        line = builder.gep(panel, [builder.mul(loop.index, _I64(PANEL_COLUMNS))])
        weights = [builder.load(at(line, PANEL_COLUMNS + column), align=4) for column in columns]
        for row, row_sums in zip(rows, sums, strict=True):
            four = builder.load(builder.gep(row, [loop.index]), align=1)
            inputs = broadcast(builder, four, isa.lanes)
            for slot, weight in zip(row_sums, weights, strict=True):
                builder.store(isa.dot(builder, builder.load(slot), inputs, weight), slot)
    for row, row_sums in enumerate(sums):
        for column, slot in zip(columns, row_sums, strict=True):
            builder.store(builder.load(slot), at(out, row * PANEL_COLUMNS + column), align=4)


@intrinsic
def multiply_tile(
    typing: Any, inputs: Any, first_row: Any, rows: Any, panels: Any, panel: Any, out: Any
) -> Any:
    """out[r] = (inputs[first_row + r] - zero point) · panels[panel], for r < rows <= TILE_ROWS.

    `inputs` is uint8 [any, depth], `panels` is from `pack_panels`, and `out` is int32 [rows, 64].
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        isa = INSTRUCTION_SET
        shape = context.make_array(inputs)(context, builder, args[0]).shape
        depth = builder.extract_value(shape, 1)
        groups = builder.udiv(depth, _I64(DEPTH_GROUP))
        panel_size = builder.mul(builder.add(groups, _I64(1)), _I64(PANEL_COLUMNS))
        weights = element_pointer(
            context, builder, panels, args[3], builder.mul(args[4], panel_size)
        )
        sums = element_pointer(context, builder, out, args[5], _I64(0))
        row_pointers = []
        for row in range(isa.rows):
            offset = builder.mul(builder.add(args[1], _I64(row)), depth)
            pointer = element_pointer(context, builder, inputs, args[0], offset)
            row_pointers.append(builder.bitcast(pointer, _I32.as_pointer()))
        block = _I64(isa.vectors * isa.lanes)
        for count in range(1, isa.rows + 1):
            with (
                builder.if_then(builder.icmp_signed("==", args[2], _I64(count))),
                cgutils.for_range_slice(builder, _I64(0), _I64(PANEL_COLUMNS), block) as (left, _),
            ):
                block_weights, block_sums = builder.gep(weights, [left]), builder.gep(sums, [left])
                _emit_block(builder, row_pointers[:count], block_weights, groups, block_sums, isa)

    return types.void(inputs, types.intp, types.intp, panels, types.intp, out), generate
