"""Gives each op its inputs in the form that it needs, with the fewest conversions.

A value can exist on the device in several forms: shape, element type, layout and place. Forms are
made when they are first asked for, and kept. Values that hold the same numbers in the same order
(a reshape, a widening cast) share theirs, so a reshape that no consumer needs costs nothing. A
constant is made in the first form that is asked of it. So is an argument, but for its shape, which
is the source's.
"""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ttweave.canonical_ir import Role, Value
from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.types import BF16, F64, Array, DType, Shape
from ttweave.device_ir import ops
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.op import DeviceOp
from ttweave.device_ir.program import (
    BFLOAT16,
    DRAM,
    FLOAT32,
    HOST,
    INT32,
    MAX_RANK,
    STORAGES,
    UINT32,
    Instruction,
    Spec,
    Tensor,
)
from ttweave.errors import UNKNOWN, CompileError, Location
from ttweave.kernels.regrouping import regrouping_launch, regroups_faster
from ttweave.lowering.legalize.element_types import refuse_wide_constant

_SMALL = 1024  # elements of a constant that is always in the binary, once for each of its forms
EMBEDDED_BYTES = 8 << 20
"""Constants beyond this in all are weights in all but name, and go into the weights file. Whatever
is in the binary is copied several times on its way to the device."""
_UPLOAD_COST = 3  # in conversions on the device
_WIDEST_ROW = 1 << 14  # row-major kernels keep whole rows in L1


def natural_storage(dtype: DType) -> str:
    if dtype is F64:
        raise CompileError(
            "the device has no float64; cast the model and its inputs to float32 "
            "(in JAX, leave jax_enable_x64 off)"
        )
    return BFLOAT16 if dtype is BF16 else FLOAT32 if dtype.is_float else INT32


def matrix_shape(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


def constants_fit_the_binary(nodes: Iterable[Value]) -> bool:
    arrays = (node.attrs["value"].array for node in nodes if node.op is ttir.CONSTANT)
    return bool(sum(array.nbytes for array in arrays) <= EMBEDDED_BYTES)


class _Held:
    """The forms of one sequence of numbers. `leaf` is the argument or constant that it is. Those
    below rank 2 are only `views` of others, and no conversion starts from them."""

    __slots__ = ("forms", "leaf", "views")

    def __init__(self, leaf: Value | None = None) -> None:
        self.leaf = leaf
        self.forms: dict[Spec, Tensor] = {}
        self.views: dict[Spec, Tensor] = {}


class Emitter:
    """Collects instructions. `inputs` has the tensor of each argument in use, and of each large
    constant unless it `embeds_constants`. A float32 matmul splits its factors into so many
    `digits`, or is TT-NN's own if that is 0. If the program `is_planned`, the passes of `planning`
    will follow."""

    def __init__(
        self,
        chip: Chip,
        *,
        digits: int,
        block_weights: bool,
        embeds_constants: bool,
        is_planned: bool,
    ) -> None:
        self.chip, self.digits, self.is_planned = chip, digits, is_planned
        self.block_weights, self.embeds_constants = block_weights, embeds_constants
        self.instructions: list[Instruction] = []
        self.inputs: dict[Value, Tensor] = {}
        self.location: Location = UNKNOWN
        self.held: dict[Value, _Held] = {}
        self.results: dict[Value, list[Tensor]] = {}
        self.in_blocks: dict[Value, Tensor] = {}  # the bfloat8_b form of each weight
        self.in_digits: dict[Hashable, list[Tensor]] = {}  # of each factor, by how it is read

    def emit_many(
        self, op: DeviceOp, inputs: list[Tensor], specs: list[Spec], **attrs: Any
    ) -> list[Tensor]:
        static = all([tensor.static for tensor in inputs])  # noqa: C419  (faster than a generator)
        outputs = [Tensor(spec, static) for spec in specs]
        self.instructions.append(Instruction(op, inputs, outputs, attrs, self.location))
        return outputs

    def emit(self, op: DeviceOp, inputs: list[Tensor], spec: Spec, **attrs: Any) -> Tensor:
        return self.emit_many(op, inputs, [spec], **attrs)[0]

    def define(self, value: Value, tensor: Tensor) -> None:
        self.held[value] = held = _Held()
        held.forms[tensor.spec] = tensor

    def share(self, value: Value, source: Value) -> None:
        self.held[value] = self._held(source)

    def _held(self, value: Value) -> _Held:
        if value not in self.held:
            self.held[value] = _Held(value)
        return self.held[value]

    def existing(self, value: Value) -> Spec | None:
        """The form in which the value was computed, or first asked for."""
        return next(iter(self._held(value).forms), None)

    def storage(self, value: Value) -> str:
        return natural_storage(value.type.dtype)

    def need(
        self,
        value: Value,
        shape: Shape | None = None,
        storage: str | None = None,
        *,
        tiled: bool = True,
        memory: str = DRAM,
    ) -> Tensor:
        spec = Spec(
            shape or matrix_shape(value.type.shape), storage or self.storage(value), tiled, memory
        )
        return self.form(value, spec)

    def form(self, value: Value, spec: Spec) -> Tensor:
        held = self._held(value)
        known, leaf = held.forms if len(spec.shape) > 1 else held.views, held.leaf
        if (found := known.get(spec)) is not None:
            return found
        if leaf and leaf.op is ttir.CONSTANT and leaf.size <= _SMALL:
            known[spec] = self._inline(leaf, spec)
            return known[spec]
        matrix = spec if known is held.forms else spec._replace(shape=matrix_shape(spec.shape))
        if leaf and not held.forms:
            self._declare(held, leaf, matrix)
        if spec not in known:
            tensor = self._convert(held, matrix)
            known[spec] = tensor if matrix is spec else self.reshaped(tensor, spec.shape)
        return known[spec]

    def reshaped(self, tensor: Tensor, shape: Shape) -> Tensor:
        if (spec := tensor.spec).shape == shape:
            return tensor
        result = spec._replace(shape=shape)
        if self.is_planned and not tensor.static and regroups_faster(spec, result, self.chip):
            launch = regrouping_launch(spec, result, self.chip)
            return self.emit(ops.GENERIC, [tensor], result, program=launch)
        return self.emit(ops.RESHAPE, [tensor], result, shape=shape)

    def _inline(self, constant: Value, spec: Spec) -> Tensor:
        array = stored_constant(constant, spec.storage)
        number = array.flat[0].item()
        is_plain = spec.storage != UINT32 and not (number == 0 and np.signbit(number))
        if array.size > 1 or spec.memory == HOST or not is_plain:
            return self.emit(
                ops.CONSTANT, [], spec, input=array.tobytes(), input_dtype=spec.storage
            )
        fill = ("I32" if spec.storage == INT32 else "FP", {"value": number})
        return self.emit(ops.FULL, [], spec, shape=spec.shape, fill_value=fill)

    def declare_unused(self, argument: Value) -> None:
        """It keeps its place among the inputs. A parameter then takes no room on the device."""
        shape = matrix_shape(argument.shape)
        shape = shape if argument.rank <= MAX_RANK else (argument.size // shape[-1], shape[-1])
        if argument.static:
            self.need(argument, shape, tiled=False, memory=HOST)
        else:
            self.need(argument, shape, tiled=shape[-1] > _WIDEST_ROW)

    def _declare(self, held: _Held, leaf: Value, wanted: Spec) -> None:
        if leaf.op not in (ttir.ARGUMENT, ttir.CONSTANT):
            raise CompileError(f"{leaf.op} on {leaf.type} has no TT-NN lowering", leaf.location)
        storage = natural_storage(leaf.dtype)
        if (storage, wanted.storage) == (INT32, UINT32):
            storage = wanted.storage
        shape = wanted.shape if leaf.static or leaf.rank > MAX_RANK else matrix_shape(leaf.shape)
        tiled = wanted.tiled or (shape != wanted.shape and shape[-1] > _WIDEST_ROW)
        spec = Spec(shape, storage, tiled and wanted.memory != HOST, wanted.memory)
        if leaf.op is ttir.CONSTANT and self.embeds_constants:
            held.forms[spec] = self._inline(leaf, spec)
        elif shape == leaf.shape or leaf.rank > MAX_RANK or _is_state(leaf):
            self.inputs[leaf] = held.forms[spec] = Tensor(spec, leaf.static)
        elif matrix_shape(leaf.shape)[-2:] == shape[-2:]:
            given = self.inputs[leaf] = Tensor(spec._replace(shape=leaf.shape), leaf.static)
            held.forms[spec] = self.reshaped(given, shape)
            (held.views if leaf.rank < 2 else held.forms)[given.spec] = given
        else:
            held.forms[spec] = self._reshaped_on_host(leaf, spec)

    def _reshaped_on_host(self, weight: Value, spec: Spec) -> Tensor:
        """In its own shape, a weight such as a 1x1 filter could be nearly all tile padding."""
        self.inputs[weight] = Tensor(Spec(weight.shape, spec.storage, False, HOST), True)
        tensor = self.reshaped(self.inputs[weight], spec.shape)
        if spec.tiled:
            tensor = self.emit(ops.TO_LAYOUT, [tensor], spec._replace(memory=HOST))
        return tensor if spec.memory == HOST else self.emit(ops.TO_DEVICE, [tensor], spec)

    def _convert(self, held: _Held, wanted: Spec) -> Tensor:
        def distance(spec: Spec) -> int:
            """Roughly the cost of the conversions. Moving the last axis takes more than a view."""
            cost = len([None for own, other in zip(spec, wanted, strict=True) if own != other])
            cost += 1 if spec.shape[-1] != wanted.shape[-1] else 0
            return cost + (_UPLOAD_COST if spec.memory == HOST != wanted.memory else 0)

        spec = min(held.forms, key=distance)
        while spec != wanted:
            op, following = _step(spec, wanted)
            if following not in held.forms:
                x = held.forms[spec]
                held.forms[following] = (
                    self.reshaped(x, following.shape)
                    if op is ops.RESHAPE
                    else self.emit(op, [x], following)
                )
            spec = following
        return held.forms[spec]


def _is_state(leaf: Value) -> bool:
    return leaf.op is ttir.ARGUMENT and leaf.attrs["argument"].role is Role.STATE


def _step(spec: Spec, wanted: Spec) -> tuple[DeviceOp, Spec]:
    """The next conversion. A reshape is done in the layout where it pads less, if it can be."""
    reshaped, relaid = spec._replace(shape=wanted.shape), spec._replace(tiled=not spec.tiled)
    narrow = max(spec.shape[-1], wanted.shape[-1]) <= _WIDEST_ROW
    if spec.memory == HOST:
        if spec.shape != wanted.shape and (narrow or wanted.memory == HOST):
            return ops.RESHAPE, reshaped
        return ops.TO_DEVICE, spec._replace(memory=DRAM)
    if spec.storage != wanted.storage:
        return (
            (ops.TYPECAST, spec._replace(storage=wanted.storage))
            if spec.tiled
            else (ops.TO_LAYOUT, relaid)
        )
    if wanted.memory == HOST:
        return (
            (ops.TO_LAYOUT, relaid) if spec.tiled else (ops.FROM_DEVICE, spec._replace(memory=HOST))
        )
    if spec.shape == wanted.shape:
        return ops.TO_LAYOUT, relaid
    if spec.tiled:
        untilize_first = not wanted.tiled and narrow and reshaped.bytes > spec.bytes
        return (ops.TO_LAYOUT, relaid) if untilize_first else (ops.RESHAPE, reshaped)
    view = spec.shape[-1] == wanted.shape[-1]
    return (ops.RESHAPE, reshaped) if narrow or view else (ops.TO_LAYOUT, relaid)


def stored_constant(constant: Value, storage: str) -> Array:
    refuse_wide_constant(constant)
    natural_storage(constant.dtype)
    array: Array = constant.attrs["value"].array
    return array.astype(STORAGES[storage].dtype.numpy)
