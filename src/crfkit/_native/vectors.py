"""A SIMD vector for kernels, since Numba vectorises neither `exp` nor short loops over labels.

A vector holds one *tile* of a padded row: up to 256 bytes, which LLVM spreads over whatever
registers the processor has. A kernel takes the tile's size as `tile`, a tuple whose *length* is
the lane count divided by 8. That length is part of the argument's type, so Numba compiles and
caches one version of the kernel for each size, and the same source serves float32 and float64.
A tile of `False`s, for rows of a few values, has one lane for each.
"""

import ctypes
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numpy.typing import DTypeLike

from crfkit._native.jit import FLOAT_FLAGS, Array, intrinsic

type Tile = tuple[int, ...]
type Vector = Any

_LANE_STEP = 8
_MAX_TILE_BYTES = 256
_CACHE_LINE = 64
_INT32, _VOID = ir.IntType(32), ir.VoidType()


class Padding(NamedTuple):
    """How a row of values is padded to whole tiles."""

    width: int
    tile: Tile


@functools.cache
def padding(size: int, itemsize: int = 4) -> Padding:
    """The fewest, then the narrowest, tiles that hold `size` values."""
    n_tiles = math.ceil(size * itemsize / _MAX_TILE_BYTES)
    steps = math.ceil(size / (n_tiles * _LANE_STEP))
    return Padding(n_tiles * steps * _LANE_STEP, (0,) * steps)


def tight_padding(size: int) -> Padding:
    """As `padding` for float32, but up to four values get 1, 2 or 4 lanes."""
    width = 1 << (size - 1).bit_length()
    return Padding(width, (False,) * width) if width < _LANE_STEP else padding(size)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """An array that starts on a cache line, so that vector loads do not straddle two."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    return np.ndarray(shape, dtype, memory, -address % _CACHE_LINE)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Vector({dtype} x {count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """A struct of parts of 64 or 32 bytes: LLVM takes a vector of any odd length apart in loops."""

    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        size = 8 * _CACHE_LINE // vector.dtype.bitwidth
        counts = [min(size, vector.count - first) for first in range(0, vector.count, size)]
        parts = [ir.VectorType(element, count) for count in counts]
        super().__init__(manager, vector, ir.LiteralStructType(parts, packed=True))


def _parts(builder: Any, value: Any) -> list[Any]:
    return [builder.extract_value(value, i) for i in range(len(value.type.elements))]


def _joined(builder: Any, parts: list[Any]) -> Any:
    value = ir.LiteralStructType([part.type for part in parts], packed=True)(None)
    for i, part in enumerate(parts):
        value = builder.insert_value(value, part, i)
    return value


def _lane_count(tile: Any) -> int:
    return len(tile) * (1 if isinstance(tile[0], types.Boolean) else _LANE_STEP)


def _vector_of(array: Any, tile: Any) -> _VectorType:
    return _VectorType(array.dtype, _lane_count(tile))


def element_pointer(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """The address of `args[0][args[1]]`, as a pointer to `pointee`."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        typed = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    else:
        typed = [(args[1], index_type)]
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in typed]
    array = context.make_array(array_type)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, pointee.as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: _VectorType) -> Any:
    if kind == vector:
        return value
    number, parts = context.cast(builder, value, kind, vector.dtype), []
    for part in context.get_value_type(vector).elements:
        first = builder.insert_element(part(None), number, _INT32(0))
        parts.append(builder.shuffle_vector(first, first, ir.VectorType(_INT32, part.count)(None)))
    return _joined(builder, parts)


def _part_pointers(context: Any, builder: Any, signature: Any, args: Any, struct: Any) -> list[Any]:
    pointer = element_pointer(context, builder, signature, args, struct)
    return [builder.gep(pointer, [_INT32(0), _INT32(i)]) for i in range(len(struct.elements))]


@intrinsic
def lanes(_: Any, tile: Any) -> Any:
    """`lanes(tile)`: how many values a vector holds."""
    count = _lane_count(tile)
    return types.intp(tile), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def running_sums(_: Any, like: Any, tile: Any) -> Any:
    """`running_sums(like, tile)`: how many vectors, of 4, 2 and 1, a loop can keep in registers."""
    n_bytes = _lane_count(tile) * like.dtype.bitwidth // 8

    def emit(context: Any, *_: Any) -> Any:
        has_wide_registers = "+avx512f" in context.codegen().magic_tuple()[2]
        room = 29 * 64 if has_wide_registers else 13 * 32  # Three hold operands.
        return context.get_constant(types.intp, max(n for n in (1, 2, 4) if n * n_bytes <= room))

    return types.intp(like, tile), emit


@intrinsic
def load(_: Any, array: Any, index: Any, tile: Any) -> Any:
    """`load(array, index, tile)`: the vector that starts at `array[index]`."""
    vector = _vector_of(array, tile)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _part_pointers(context, builder, signature, args, context.get_value_type(vector))
        return _joined(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return vector(array, index, tile), emit


@intrinsic
def at(_: Any, array: Any, index: Any) -> Any:
    """`at(array, index)`: `array[index]` for an inner loop, with no test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(array.dtype)
        pointer = element_pointer(context, builder, signature, args, element)
        return context.unpack_value(builder, array.dtype, pointer)

    return array.dtype(array, index), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """`prefetch(array, index)`: start loading an element that a later iteration will need."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = element_pointer(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(_VOID, [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store(array, index, vector)`: write the vector from `array[index]` on."""
    if array.dtype != vector.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _part_pointers(context, builder, signature, args, args[2].type)
        for part, pointer in zip(_parts(builder, args[2]), pointers, strict=True):
            builder.store(part, pointer, align=4)

    return types.void(array, index, vector), emit


def _masked(builder: Any, name: str, pointer: Any, count: Any, first: int, others: Any) -> Any:
    """LLVM's masked load or store of the part that starts at lane `first`, up to lane `count`."""
    size, element = others.type.count, others.type.element
    numbers = ir.VectorType(_INT32, size)(list(range(first, first + size)))
    limit = builder.insert_element(numbers.type(None), builder.trunc(count, _INT32), _INT32(0))
    mask = builder.icmp_signed(
        "<", numbers, builder.shuffle_vector(limit, limit, numbers.type(None))
    )
    place = [pointer, _INT32(4), mask]
    result, args = (others.type, [*place, others]) if name == "load" else (_VOID, [others, *place])
    kind = ir.FunctionType(result, [arg.type for arg in args])
    symbol = f"llvm.masked.{name}.v{size}{element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), args)


def _first_lanes(name: str, context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    pointers = _part_pointers(context, builder, signature, args, args[3].type)
    parts = _parts(builder, args[3])
    return [
        _masked(builder, name, pointer, args[2], i * parts[0].type.count, part)
        for i, (pointer, part) in enumerate(zip(pointers, parts, strict=True))
    ]


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any, others: Any) -> Any:
    """`load_first(array, index, count, others)`: for unpadded rows. Later lanes are `others`'."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _joined(builder, _first_lanes("load", context, builder, signature, args))

    return others(array, index, types.int64, others), emit


@intrinsic
def store_first(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """`store_first(array, index, count, vector)`: write no more than `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _first_lanes("store", context, builder, signature, args)

    return types.void(array, index, types.int64, vector), emit


@intrinsic
def filled(_: Any, value: Any, like: Any, tile: Any) -> Any:
    """`filled(value, like, tile)`: a vector of one value, in the precision of the array `like`."""
    vector = _vector_of(like, tile)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], signature.args[0], vector)

    return vector(value, like, tile), emit


def _lanewise(instruction: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """An operation on two vectors, or on a vector and a number in either order."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, _VectorType) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = [
                _parts(builder, _as_vector(context, builder, value, kind, vector))
                for value, kind in zip(args, signature.args, strict=True)
            ]
            return _joined(builder, list(map(functools.partial(instruction, builder), *operands)))

        return vector(left, right), emit

    return operation


def _arithmetic(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=FLOAT_FLAGS)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _above(builder: Any, values: Any, limit: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", values, limit), values, values.type(None))


def _is_above(builder: Any, values: Any, limit: Any) -> Any:
    ones = values.type([1.0] * values.type.count)
    return builder.select(builder.fcmp_ordered(">", values, limit), ones, values.type(None))


maximum = _lanewise(_larger)
is_above = _lanewise(_is_above)  # is_above(values, limit): 1 or 0 in each lane.
keep_above = _lanewise(_above)  # keep_above(values, limit): all other lanes become 0.


def _define_operator(symbols: tuple[Any, ...], name: str) -> None:
    operation = _lanewise(_arithmetic(name))

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, _VectorType) or isinstance(right, _VectorType):
            return lambda left, right: operation(left, right)
        return None

    for symbol in symbols:
        overload(symbol, strict=False, jit_options={"forceinline": True, "_nrt": False})(choose)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Fold a vector to a number as a fixed tree, so that the result is reproducible."""

    def fold(builder: Any, parts: list[Any]) -> Any:
        def half(part: Any, index: int) -> Any:
            count = part.type.count // 2
            mask = ir.VectorType(_INT32, count)(list(range(index * count, (index + 1) * count)))
            return builder.shuffle_vector(part, part, mask)

        widest = [part for part in parts if part.type == parts[0].type]
        value = functools.reduce(functools.partial(combine, builder), widest)
        if value.type.count == 1:
            return builder.extract_element(value, _INT32(0))
        return fold(builder, [half(value, 0), half(value, 1), *parts[len(widest) :]])

    @intrinsic
    def reduction(_: Any, vector: Any) -> Any:
        return vector.dtype(vector), lambda _, builder, __, args: fold(
            builder, _parts(builder, args[0])
        )

    return reduction


total = _reduction(_arithmetic("fadd"))
largest = _reduction(_larger)


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """`exp(x)` for x <= 0, to within rounding. It is exactly 0 for -inf and on underflow.

    With x = n ln 2 + r and |r| <= ln 2 / 2, e^r is a Taylor series and 2^n is an exponent field.
    """
    bits = vector.dtype.bitwidth
    mantissa_bits, bias, degree = (23, 127, 7) if bits == 32 else (52, 1023, 13)
    add, subtract, multiply = (_arithmetic(name) for name in ("fadd", "fsub", "fmul"))

    def of_part(builder: Any, x: Any) -> Any:
        integers = ir.VectorType(ir.IntType(bits), x.type.count)

        def constant(value: float) -> Any:
            return x.type([value] * x.type.count)

        lowest = constant((1 - bias) * math.log(2))
        clipped = _larger(builder, x, lowest)
        # Adding this rounds to a whole number, and leaves n + bias in the low bits.
        rounder = constant(1.5 * 2**mantissa_bits + bias)
        shifted = add(builder, multiply(builder, clipped, constant(1 / math.log(2))), rounder)
        n = builder.fsub(shifted, rounder)
        r = clipped
        for piece_of_ln2 in (0.693359375, -2.1219444005469058e-4):  # n times the first is exact.
            r = subtract(builder, r, multiply(builder, n, constant(piece_of_ln2)))
        series = constant(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            series = add(builder, multiply(builder, series, r), constant(1 / math.factorial(power)))
        field = builder.shl(
            builder.bitcast(shifted, integers), integers([mantissa_bits] * x.type.count)
        )
        # Zeroing the product instead would first make a subnormal number, which is slow.
        is_normal = builder.fcmp_ordered(">", x, lowest)
        power = builder.select(is_normal, builder.bitcast(field, x.type), constant(0))
        return builder.fmul(series, power)

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _joined(builder, [of_part(builder, part) for part in _parts(builder, args[0])])

    return vector(vector), emit


@intrinsic
def log(_: Any, vector: Any) -> Any:
    """`log(x)` in float32 for finite x >= 0, to within rounding. It is about -88 for 0.

    With x = 2^n m and m near 1, log m = 2 atanh(s) is a series in s = (m - 1) / (m + 1).
    """
    if vector.dtype != types.float32:
        return None
    add, subtract, multiply = (_arithmetic(name) for name in ("fadd", "fsub", "fmul"))
    root_half = int(np.float32(math.sqrt(0.5)).view(np.int32))

    def of_part(builder: Any, x: Any) -> Any:
        integers = ir.VectorType(_INT32, x.type.count)

        def constant(value: float, kind: Any = x.type) -> Any:
            return kind([value] * x.type.count)

        bits = builder.and_(builder.bitcast(x, integers), constant(2**31 - 1, integers))  # For -0.
        n = builder.ashr(builder.sub(bits, constant(root_half, integers)), constant(23, integers))
        m = builder.bitcast(builder.sub(bits, builder.shl(n, constant(23, integers))), x.type)
        s = builder.fdiv(subtract(builder, m, constant(1)), add(builder, m, constant(1)))
        square, series = multiply(builder, s, s), constant(2 / 7)
        for power in (5, 3, 1):
            series = add(builder, multiply(builder, series, square), constant(2 / power))
        whole = multiply(builder, builder.sitofp(n, x.type), constant(math.log(2)))
        return add(builder, multiply(builder, series, s), whole)

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _joined(builder, [of_part(builder, part) for part in _parts(builder, args[0])])

    return vector(vector), emit


@intrinsic
def transpose_square(_: Any, source: Any, row: Any, column: Any, target: Any) -> Any:
    """`transpose_square(source, row, column, target)`: the 8 x 8 from there, to (column, row)."""

    # Three rounds swap blocks of 1, 2 and 4 lanes between rows that are as far apart.
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        part = ir.VectorType(context.get_data_type(source.dtype), _LANE_STEP)

        def pointer(which: int, first: Any, second: Any, down: int) -> Any:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, args[which])
            indices = [builder.add(first, first.type(down)), second]
            element = cgutils.get_item_pointer(context, builder, kind, array, indices)
            return builder.bitcast(element, part.as_pointer())

        each = range(_LANE_STEP)
        rows = [builder.load(pointer(0, args[1], args[2], i), align=4) for i in each]
        for gap in (1, 2, 4):
            low = [lane - gap + _LANE_STEP if lane & gap else lane for lane in each]
            masks = [ir.VectorType(_INT32, _LANE_STEP)([x + (i & gap) for x in low]) for i in each]
            rows = [builder.shuffle_vector(rows[i & ~gap], rows[i | gap], masks[i]) for i in each]
        for i in each:
            builder.store(rows[i], pointer(3, args[2], args[1], i), align=4)

    return types.void(source, types.intp, types.intp, target), emit
