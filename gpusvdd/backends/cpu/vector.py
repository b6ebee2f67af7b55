"""A SIMD vector type for Numba, whose own vectoriser will not keep a tile in registers.

Nothing here names an instruction: LLVM maps the vectors onto whatever the processor has.
Loops address memory through raw pointers, which cost no reference counts or index checks.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _register_layout() -> tuple[int, int]:
    """Bytes in a register, and registers in a panel: four rows of a panel must fit, with some to spare."""
    if config.CPU_NAME is not None:
        return (16, 2) if config.CPU_NAME == "generic" else (32, 2)
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return 64, 4
    return (32, 2) if features.get("avx2") else (16, 2)


REGISTER_BYTES, PANEL_REGISTERS = _register_layout()
PANEL_BYTES = REGISTER_BYTES * PANEL_REGISTERS


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


def _widen(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """`value` as a `vector`: a scalar is cast and repeated in every lane."""
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, vector.dtype), ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * vector.lanes)


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    element = "f32" if isinstance(kind.element, ir.FloatType) else "f64"
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}{element}")
    return builder.call(function, values)


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _less(builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered("<", a, b) if _is_float(a) else builder.icmp_unsigned("<", a, b)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b) if _is_float(a) else builder.add(a, b)


def _subtract(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b) if _is_float(a) else builder.sub(a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_less(builder, a, b), a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_less(builder, b, a), a, b)


def _lanewise(emit: Callable[..., Any], arity: int, function: Any = None) -> Any:
    """Teach Numba a lane-by-lane function of vectors, in which scalars may stand for vectors."""

    def placeholder(*operands: Any) -> Any:
        raise TypeError("vector operations exist only in compiled code")

    def result(*kinds: Any) -> Vector | None:
        return next((kind for kind in kinds if isinstance(kind, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, *pair, signature.return_type) for pair in pairs))

    # Numba reads a typer's signature, so it cannot take *kinds.
    typers = [lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c)]
    typers.append(lambda a, b, c, d: result(a, b, c, d))
    type_callable(function or placeholder)(lambda context: typers[arity - 1])
    if function is None:
        lower_builtin(placeholder, types.VarArg(types.Any))(lower)
    else:
        for kinds in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
            lower_builtin(function, *kinds)(lower)
    return placeholder


_lanewise(_add, 2, operator.add)
_lanewise(_subtract, 2, operator.sub)
_lanewise(lambda builder, a, b: builder.fmul(a, b), 2, operator.mul)
_lanewise(lambda builder, a, b: builder.fdiv(a, b), 2, operator.truediv)
minimum = _lanewise(_minimum, 2)
maximum = _lanewise(_maximum, 2)
absolute = _lanewise(lambda builder, a: _call(builder, "fabs", a), 1)
root = _lanewise(lambda builder, a: _call(builder, "sqrt", a), 1)
fma = _lanewise(lambda builder, a, b, c: _call(builder, "fmuladd", a, b, c), 3)
minus_square = _lanewise(lambda builder, total, a: _call(builder, "fmuladd", builder.fneg(a), a, total), 2)
filled = _lanewise(lambda builder, like, value: value, 2)
if_less = _lanewise(lambda builder, a, b, then, otherwise: builder.select(_less(builder, a, b), then, otherwise), 4)


def _bits(builder: Any, value: Any) -> tuple[Any, Any]:
    """A float vector as integers, and the width of its mantissa in every lane."""
    width, mantissa = (32, 23) if isinstance(value.type.element, ir.FloatType) else (64, 52)
    kind = ir.VectorType(ir.IntType(width), value.type.count)
    return builder.bitcast(value, kind), ir.Constant(kind, [mantissa] * kind.count)


def _raise_exponent(builder: Any, value: Any, low_bits: Any) -> Any:
    shift = builder.shl(*_bits(builder, low_bits))
    return builder.bitcast(builder.add(_bits(builder, value)[0], shift), value.type)


def _biased_exponent(builder: Any, value: Any) -> Any:
    return builder.sitofp(builder.ashr(*_bits(builder, value)), value.type)


# value * 2^k, with the integer k read from the lowest mantissa bits of the second operand.
raise_exponent = _lanewise(_raise_exponent, 2)
biased_exponent = _lanewise(_biased_exponent, 1)


def _reduction(combine: Callable[..., Any]) -> Any:
    def typed(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value, lanes = values[0], vector.lanes
            while lanes := lanes // 2:
                halves = (_shuffle(builder, value, list(range(start, start + lanes))) for start in (0, lanes))
                value = combine(builder, *halves)
            return builder.extract_element(value, ir.IntType(32)(0))

        return vector.dtype(vector), emit

    return intrinsic(typed)


total, smallest, largest = _reduction(_add), _reduction(_minimum), _reduction(_maximum)


def _read(context: Any, builder: Any, place: Any, vector: Vector) -> Any:
    address = builder.bitcast(builder.gep(place[0], place[1:]), context.get_value_type(vector).as_pointer())
    return builder.load(address, align=1)


def _loader(size: int) -> Any:
    def typed(typing: Any, source: Any, offset: Any) -> Any:
        vector = Vector(source.dtype, 8 * size // source.dtype.bitwidth)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _read(context, builder, values, vector)

        return vector(source, types.intp), emit

    return intrinsic(typed)


load, load_panel = _loader(REGISTER_BYTES), _loader(PANEL_BYTES)


@intrinsic
def load_doubles(typing: Any, source: Any, offset: Any) -> Any:
    """A register of float64 values, from floats of either width."""
    narrow, wide = Vector(source.dtype, REGISTER_BYTES // 8), Vector(types.float64, REGISTER_BYTES // 8)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(_read(context, builder, values, narrow), context.get_value_type(wide))

    return wide(source, types.intp), emit


@intrinsic
def store(typing: Any, target: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(builder.gep(values[0], values[1:2]), values[2].type.as_pointer())
        builder.store(values[2], address, align=1)

    return types.void(target, types.intp, vector), emit


@intrinsic
def lane_numbers(typing: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(values[0].type, list(range(like.lanes)))

    return like(like), emit


@intrinsic
def lanes_of(typing: Any, source: Any) -> Any:
    """How many of a pointer's elements fill a register."""
    lanes = 8 * REGISTER_BYTES // source.dtype.bitwidth
    return types.intp(source), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def at(typing: Any, source: Any, offset: Any) -> Any:
    """A pointer `offset` elements into a pointer or a C-ordered array. The array must outlive it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_array = isinstance(source, types.Array)
        base = context.make_array(source)(context, builder, values[0]).data if is_array else values[0]
        return builder.gep(base, values[1:])

    return types.CPointer(source.dtype)(source, types.intp), emit


@intrinsic
def widened(typing: Any, vector: Any, like: Any) -> Any:
    """Bytes as the wider unsigned numbers that the pointer `like` points to."""
    wide = Vector(like.dtype, vector.lanes)
    return wide(vector, like), lambda context, builder, _, values: builder.zext(values[0], context.get_value_type(wide))
