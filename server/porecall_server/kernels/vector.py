"""A Numba type for 16 floats in registers, with ordinary arithmetic operators.

LLVM maps it onto whatever registers the CPU has. The order of every operation is fixed, so results
do not depend on the registers' width. These functions can be called only from compiled code.
Offsets count elements from the start of a C-contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16


kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
inlined = numba.njit(forceinline=True, error_model="numpy")
#: As `inlined`, without the slow counting of references to arrays. It may make or return none.
borrowing = numba.njit(forceinline=True, error_model="numpy", _nrt=False)

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, _FLOATS)


_vector = _VectorType()
Vector = Any


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """Emit the vector made of the given lanes of `a` followed by `b`."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(a, b, mask)


def broadcast(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return shuffle(builder, first, empty, [0] * lanes)


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def element_pointer(
    context: Any, builder: ir.IRBuilder, array_type: Any, array: ir.Value, offset: ir.Value
) -> ir.Value:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _operation(emit: Callable[..., Any], result: Any = _vector) -> Callable[..., Any]:
    """Type a call of `emit(builder, *vectors)`. Scalar arguments fill all lanes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        vectors = [
            arg
            if kind == _vector
            else broadcast(builder, context.cast(builder, arg, kind, types.float32), LANES)
            for arg, kind in zip(args, signature.args, strict=True)
        ]
        value = emit(builder, *vectors)
        return context.make_tuple(builder, result, value) if isinstance(value, list) else value

    return lambda *kinds: (result(*kinds), generate)


def _binary(emit: Callable[..., Any], result: Any = _vector) -> Any:
    return intrinsic(lambda typing, a, b: _operation(emit, result)(a, b))


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _vector in (a, b) else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


#: Both give their second argument where the first is NaN.
maximum = _binary(_larger)
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))

_pair = types.UniTuple(_vector, 2)


def _rearrangement(order: list[int]) -> Any:
    halves = order[:LANES], order[LANES:]
    return _binary(lambda builder, a, b: [shuffle(builder, a, b, half) for half in halves], _pair)


#: a0 b0 a1 b1 ... as two vectors, and its inverse: the even lanes of both, then the odd ones.
interleave = _rearrangement([lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)])
deinterleave = _rearrangement([*range(0, 2 * LANES, 2), *range(1, 2 * LANES, 2)])


@intrinsic
def fill(typing: Any, value: Any) -> Any:
    return _operation(lambda builder, vector: vector)(value)


@intrinsic
def absolute(typing: Any, value: Any) -> Any:
    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        return call_llvm(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, value)

    return _operation(emit)(value)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(builder: ir.IRBuilder, *args: ir.Value) -> ir.Value:
        return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *args)

    return _operation(emit)(a, b, c)


def _across_lanes(combine: Callable[..., ir.Value]) -> Any:
    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        for bit in (8, 4, 2, 1):
            swapped = shuffle(builder, value, value, [lane ^ bit for lane in range(LANES)])
            value = combine(builder, value, swapped)
        return builder.extract_element(value, ir.IntType(32)(0))

    return intrinsic(lambda typing, vector: _operation(emit, types.float32)(vector))


largest_lane = _across_lanes(_larger)
sum_of_lanes = _across_lanes(ir.IRBuilder.fadd)


@intrinsic
def _times_two_to_low_bits(typing: Any, value: Any, carrier: Any) -> Any:
    def emit(builder: ir.IRBuilder, value: ir.Value, carrier: ir.Value) -> ir.Value:
        exponent = builder.shl(builder.bitcast(carrier, _INTS), _INTS([23] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(value, _INTS), exponent), _FLOATS)

    return _operation(emit)(value, carrier)


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """Read 16 float32 values, or 16 int32 values as floats."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        pointer = element_pointer(context, builder, array, *args)
        stored = {types.float32: _FLOATS, types.int32: _INTS}[array.dtype]
        value = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=4)
        return value if stored is _FLOATS else builder.sitofp(value, _FLOATS)

    return _vector(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write 16 float32 values, or their whole parts (which must fit) as uint8."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        value = args[2]
        if array.dtype == types.uint8:
            value = builder.trunc(builder.fptosi(value, _INTS), _BYTES)
        pointer = element_pointer(context, builder, array, *args[:2])
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)

    return types.void(array, types.intp, _vector), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for an element's line to be brought to the second-level cache. Any offset is safe."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(
            element_pointer(context, builder, array, *args), cgutils.voidptr_t
        )
        to_read, locality, of_data = map(ir.IntType(32), (0, 2, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, locality, of_data)

    return types.void(array, types.intp), generate


@inlined
def clamp(x: Vector, low: float, high: float) -> Vector:
    return minimum(maximum(x, low), high)


@inlined
def tanh(x: Vector) -> Vector:
    """A minimax rational fit, within 5e-5 of tanh and never beyond ±1."""
    x = clamp(x, -5.0, 5.0)
    square = x * x
    above = multiply_add(square + 154.77006, square, 1519.0645) * x
    return above / multiply_add(multiply_add(square, 19.260035, 660.44515), square, 1519.2987)


#: 2^x for |x| <= 1/2, highest power first.
EXP_CUBIC = 0.05502838, 0.24226078, 0.69325345, 0.99995116


@inlined
def exp(x: Vector) -> Vector:
    """e^x within 0.02%, for |x| < 80: a cubic for the fraction of x·log2(e), the rest by bits."""
    # Adding 1.5 · 2^23 rounds to a whole number, and leaves that number in the float's low bits.
    carrier = multiply_add(x, 1.44269504, 12582912.0)
    fraction = multiply_add(x, 1.44269504, 12582912.0 - carrier)
    a, b, c, d = EXP_CUBIC
    cubic = multiply_add(multiply_add(multiply_add(fraction, a, b), fraction, c), fraction, d)
    return _times_two_to_low_bits(cubic, carrier)
