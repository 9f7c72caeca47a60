"""Four float64 lanes as one value, for the loops that LLVM does not vectorise by itself.

Lanes take + - * /, unary minus, abs and comparisons, with scalars on either side. Comparisons
give masks, which take & and |. LLVM lowers them to whatever vector width the processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.extending import intrinsic, models, overload, register_model

from modalcore_kernels.core.jit import inline
from modalcore_kernels.core.numba_internals import cgutils, overload_inline

WIDTH = 4
MIN_EXPONENT = -23.0
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_FLAGS = ("contract",)
_PREFETCH_DISTANCE = 256


class Lanes(types.Type):
    """The Numba type of an LLVM vector."""

    def __init__(self, element: ir.Type) -> None:
        self.vector = ir.VectorType(element, WIDTH)
        super().__init__(name=f"lanes_{element}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


LANES = Lanes(ir.DoubleType())
MASK = Lanes(ir.IntType(1))


def emit_lanes(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    """Code generation: pass lanes through, and repeat a scalar in every lane."""
    if isinstance(value_type, Lanes):
        return value
    return _emit_broadcast(builder, context.cast(builder, value, value_type, types.float64))


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(
        ir.VectorType(scalar.type, WIDTH)(ir.Undefined), scalar, cgutils.int32_t(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, WIDTH)([0] * WIDTH))


def _emit_call(builder: Any, name: str, result: ir.Type, operands: Any) -> Any:
    prototype = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), operands)


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any, count: Any = None) -> Any:
    """Code generation: a vector pointer to `array[index]`, the first two arguments, for `count` lanes."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    if isinstance(index_type, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    else:
        pairs = [(args[1], index_type)]
    index = [context.cast(builder, value, value_type, types.intp) for value, value_type in pairs]
    if config.BOUNDSCHECK:
        n_lanes = cgutils.intp_t(WIDTH)
        if count is not None:
            n_lanes = builder.select(builder.icmp_signed("<", count, n_lanes), count, n_lanes)
        last_lane = [*index[:-1], builder.add(index[-1], builder.sub(n_lanes, cgutils.intp_t(1)))]
        for bound in (index, last_lane):
            cgutils.get_item_pointer(context, builder, array_type, array, bound, boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(
        pointer, ir.VectorType(context.get_data_type(array_type.dtype), WIDTH).as_pointer()
    )


def _is_contiguous(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]` and the next three along the last axis, from any real C-ordered array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_emit_pointer(context, builder, signature, args), align=1)
        if array.dtype == types.float64:
            return value
        if array.dtype == types.float32:
            return builder.fpext(value, _DOUBLES)
        return (builder.sitofp if array.dtype.signed else builder.uitofp)(value, _DOUBLES)

    return (LANES(array, index), generate) if _is_contiguous(array) else None


@intrinsic
def load_partial(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load` from a float array, for the remainder of a row: `count` lanes, and zeros after them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        n_lanes = context.cast(builder, args[2], count, types.intp)
        positions = ir.VectorType(cgutils.intp_t, WIDTH)(list(range(WIDTH)))
        mask = builder.icmp_signed("<", positions, _emit_broadcast(builder, n_lanes))
        vector = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
        operands = [
            _emit_pointer(context, builder, signature, args, n_lanes),
            cgutils.int32_t(1),
            mask,
            vector(None),
        ]
        name = f"llvm.masked.load.v{WIDTH}f{array.dtype.bitwidth}.p0"
        return builder.fpext(_emit_call(builder, name, vector, operands), _DOUBLES)

    is_supported = _is_contiguous(array) and isinstance(array.dtype, types.Float)
    return (LANES(array, index, count), generate) if is_supported else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes to a C-ordered float array, from `index` along the last axis."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, args)
        lanes = emit_lanes(context, builder, args[2], value)
        if array.dtype == types.float32:
            lanes = builder.fptrunc(lanes, ir.VectorType(ir.FloatType(), WIDTH))
        builder.store(lanes, pointer, align=1)
        return context.get_dummy_value()

    return (types.none(array, index, value), generate) if _is_contiguous(array) else None


@inline
def store_partial(array: Any, index: Any, lanes: Any, count: int) -> None:
    """Write the first `count` lanes from `array[index]`, a tuple. Masked stores are slow on AMD."""
    if count >= WIDTH:
        store(array, index, lanes)
        return
    array[index] = get_lane(lanes, 0)
    if count > 1:
        array[index[:-1] + (index[-1] + 1,)] = get_lane(lanes, 1)  # noqa: RUF005
    if count > 2:
        array[index[:-1] + (index[-1] + 2,)] = get_lane(lanes, 2)  # noqa: RUF005


@intrinsic
def prefetch(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Start fetching `array[row, column]` into cache. An index past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        pointer = cgutils.get_item_pointer(context, builder, array, view, args[1:])
        operands = [builder.bitcast(pointer, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 2, 1))]
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), operands)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp), generate


@inline
def prefetch_ahead(rows: Any, row: int) -> None:
    """Prefetch the data that a pass over short rows needs next, so that memory access overlaps arithmetic."""
    prefetch(rows, row, _PREFETCH_DISTANCE)
    prefetch(rows, row, _PREFETCH_DISTANCE + 8)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """One scalar in every lane."""
    return LANES(value), lambda context, builder, _, args: emit_lanes(context, builder, args[0], value)


@intrinsic
def pack_lanes(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Four scalars as lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _DOUBLES(ir.Undefined)
        for position, (value, value_type) in enumerate(zip(args, signature.args, strict=True)):
            scalar = context.cast(builder, value, value_type, types.float64)
            lanes = builder.insert_element(lanes, scalar, cgutils.int32_t(position))
        return lanes

    return LANES(first, second, third, fourth), generate


@intrinsic
def get_lane(typing: Any, lanes: Any, position: Any) -> Any:
    """One lane, of values or of a mask."""
    result = types.boolean if lanes == MASK else types.float64
    return result(lanes, position), lambda context, builder, _, args: builder.extract_element(*args)


@intrinsic
def sum_lanes(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.extract_element(args[0], cgutils.int32_t(i)) for i in range(WIDTH))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(LANES), generate


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    """Whether a mask is true anywhere."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(args[0], ir.IntType(WIDTH)))

    return types.boolean(MASK), generate


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """`chosen` where the mask is true, else `other`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(
            args[0],
            emit_lanes(context, builder, args[1], chosen),
            emit_lanes(context, builder, args[2], other),
        )

    return LANES(MASK, chosen, other), generate


@inline
def maximum(first: Any, second: Any) -> Any:
    """The larger in each lane; `second` where either is NaN."""
    return where(first > second, first, second)


@inline
def exp_lanes(x: Any) -> Any:
    """exp(x) = exp(x / 64)^64, to 1e-9 of its value at x = -9 and 1e-6 at MIN_EXPONENT."""
    y = x * (1 / 64)
    square = y * y
    y = (1.0 + y) + square * (
        (1 / 2 + y * (1 / 6)) + square * ((1 / 24 + y * (1 / 120)) + square * (1 / 720 + y * (1 / 5040)))
    )
    for _ in range(6):
        y *= y
    return y


def _wrap_llvm_function(name: str) -> Any:
    def apply(typing: Any, lanes: Any) -> Any:
        return LANES(LANES), lambda _, builder, __, args: _emit_call(
            builder, f"llvm.{name}.v{WIDTH}f64", _DOUBLES, args
        )

    return intrinsic(apply)


sqrt = _wrap_llvm_function("sqrt")
floor = _wrap_llvm_function("floor")
_fabs = _wrap_llvm_function("fabs")


def _define_operator(operators: tuple[Any, ...], result: Lanes, emit: Any) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(
                builder,
                emit_lanes(context, builder, args[0], left),
                emit_lanes(context, builder, args[1], right),
            )

        return result(left, right), generate

    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)

    for python_operator in operators:
        overload_inline(python_operator)(select_implementation)


def _make_arithmetic_emitter(instruction: str) -> Any:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FLAGS)


def _make_comparison_emitter(symbol: str) -> Any:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


_define_operator((operator.add, operator.iadd), LANES, _make_arithmetic_emitter("fadd"))
_define_operator((operator.sub, operator.isub), LANES, _make_arithmetic_emitter("fsub"))
_define_operator((operator.mul, operator.imul), LANES, _make_arithmetic_emitter("fmul"))
_define_operator((operator.truediv, operator.itruediv), LANES, _make_arithmetic_emitter("fdiv"))
_define_operator((operator.lt,), MASK, _make_comparison_emitter("<"))
_define_operator((operator.le,), MASK, _make_comparison_emitter("<="))
_define_operator((operator.gt,), MASK, _make_comparison_emitter(">"))
_define_operator((operator.ge,), MASK, _make_comparison_emitter(">="))
_define_operator((operator.eq,), MASK, _make_comparison_emitter("=="))
_define_operator((operator.ne,), MASK, lambda builder, left, right: builder.fcmp_unordered("!=", left, right))
_define_operator((operator.and_, operator.iand), MASK, ir.IRBuilder.and_)
_define_operator((operator.or_, operator.ior), MASK, ir.IRBuilder.or_)


@overload(operator.neg)
def _overload_neg(lanes):  # type: ignore[no-untyped-def]
    if lanes == LANES:
        return lambda lanes: -0.0 - lanes


@overload(abs)
def _overload_abs(lanes):  # type: ignore[no-untyped-def]
    if lanes == LANES:
        return lambda lanes: _fabs(lanes)
