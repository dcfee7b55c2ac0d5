"""A StableHLO module as plain Python data, read once through `jaxlib.mlir`.

Calls into the bindings cost more than the rest of the import, so each type and attribute is
decoded once, and a function is read once however often it is inlined.
"""

import re
from functools import cache
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _chlo, _jax_mlir_ext, _sdy, _stablehlo

from ttweave.canonical_ir.types import DTYPES, Array, DType
from ttweave.errors import CompileError, Location
from ttweave.frontends.limits import MAX_NESTING
from ttweave.frontends.stablehlo.shardings import NamedMesh, read_groups, read_shardy


class Type(NamedTuple):
    """A size that the module leaves open is None. A token or a tuple has no `dtype`."""

    shape: tuple[Any, ...]
    dtype: Any


class Step(NamedTuple):
    """One op. Values are numbered across the module; `result` is the first result's number."""

    name: str
    operands: list[int]
    result: int
    types: list[Type]
    attrs: dict[str, Any]
    regions: list[Block]
    location: Location


class Block(NamedTuple):
    arguments: list[int]
    types: list[Type]
    steps: list[Step]
    returned: list[int]


@cache
def _registry() -> Any:
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    return registry


def new_context() -> Any:
    context = ir.Context(load_on_create_dialects=[])
    context.enable_multithreading(False)
    context.append_dialect_registry(_registry())
    context.allow_unregistered_dialects = True  # for the attributes of tt-mlir's dialects
    for dialect in (_stablehlo, _chlo, _sdy):
        dialect.register_dialect(context)
    return context


_STRUCTURED = {
    "dot": (
        _stablehlo.DotDimensionNumbers,
        """lhs_contracting_dimensions rhs_contracting_dimensions
        lhs_batching_dimensions rhs_batching_dimensions""",
    ),
    "gather": (
        _stablehlo.GatherDimensionNumbers,
        """offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims
        start_index_map index_vector_dim""",
    ),
    "scatter": (
        _stablehlo.ScatterDimensionNumbers,
        """update_window_dims inserted_window_dims input_batching_dims
        scatter_indices_batching_dims scattered_dims_to_operand_dims index_vector_dim""",
    ),
    "conv": (
        _stablehlo.ConvDimensionNumbers,
        """input_batch_dimension input_feature_dimension input_spatial_dimensions
        kernel_output_feature_dimension kernel_input_feature_dimension kernel_spatial_dimensions
        output_batch_dimension output_feature_dimension output_spatial_dimensions""",
    ),
}
_PROCESS_COUNTS = ("mhlo.num_replicas", "mhlo.num_partitions")
_PLACE = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):(\d+)')
_NAME = re.compile(r'loc\("((?:[^"\\]|\\.)*)"(?!:)')


def _dtype(element: Any) -> DType:
    name = str(element)
    if (dtype := DTYPES.get("i64" if name == "index" else name.replace("si", "i"))) is None:
        raise CompileError(
            f"element type {name} is not supported; use a boolean, integer or float type"
        )
    return dtype


def process_counts(module: Any) -> tuple[int, int] | None:
    """How many replicas and partitions the module says that it has, if it does."""
    attributes = module.operation.attributes
    if not any(name in attributes for name in _PROCESS_COUNTS):
        return None
    given = (attributes[name] if name in attributes else 1 for name in _PROCESS_COUNTS)
    replicas, partitions = (max(1, n.value) if isinstance(n, ir.IntegerAttr) else 1 for n in given)
    return replicas, partitions


class Reader:
    """`origin` stands for the file in locations that have none."""

    def __init__(self, module: Any, origin: str) -> None:
        self.origin = origin
        self.declarations = {
            str(op.attributes["sym_name"].value): op
            for op in module.body.operations
            if op.operation.name == "func.func"
        }
        self.meshes = {
            str(op.attributes["sym_name"].value): NamedMesh.read(op.attributes["mesh"])
            for op in module.body.operations
            if op.operation.name == "sdy.mesh"
        }
        self.processes = process_counts(module)
        self.functions: dict[str, Block] = {}
        self.numbers: dict[Any, int] = {}
        self.types: dict[Any, Type] = {}
        self.attributes: dict[Any, Any] = {}
        self.count = 0

    def entry(self) -> str:
        """`main`, or else the only public function."""
        public = [
            name
            for name, op in self.declarations.items()
            if "sym_visibility" not in op.attributes
            or op.attributes["sym_visibility"].value == "public"
        ]
        if "main" not in self.declarations and len(public) != 1:
            raise CompileError(
                f"{self.origin} must have a function @main or just one public function; it has "
                f"{', '.join(public[:10]) or 'none'}"
            )
        return "main" if "main" in self.declarations else public[0]

    def port_attributes(self, function: str, which: str, count: int) -> list[dict[str, Any]]:
        attributes = self.declarations[function].attributes
        return list(self.attribute(attributes[which])) if which in attributes else [{}] * count

    def function(self, name: str) -> Block:
        if name not in self.functions:
            blocks: Any = (
                self.declarations[name].regions[0].blocks if name in self.declarations else ()
            )
            if len(blocks) != 1:
                raise CompileError(f"function @{name} must have a body of one block")
            self.functions[name] = self.block(blocks[0], 0)
        return self.functions[name]

    def number(self, values: Any) -> tuple[int, list[Type]]:
        first, types = self.count, []
        for index in range(len(values)):
            value = values[index]
            self.numbers[value] = first + index
            types.append(self.types.get(mlir_type := value.type) or self.type(mlir_type))
        self.count += len(types)
        return first, types

    def block(self, block: Any, depth: int) -> Block:
        if depth > MAX_NESTING:
            raise CompileError(f"regions are nested more than {MAX_NESTING} deep")
        first, types = self.number(block.arguments)
        numbers = self.numbers
        steps: list[Step] = []
        for view in block.operations:
            op = view.operation
            name, operands, attributes, regions = op.name, op.operands, op.attributes, op.regions
            location = Location(name, self.place(str(op.location)))
            try:
                attrs = {}
                for index in range(len(attributes)):
                    named = attributes[index]
                    attrs[named.name] = self.attribute(named.attr)
                inputs = [numbers[operands[index]] for index in range(len(operands))]
                result, results = self.number(op.results)
                blocks = [self.block(regions[i].blocks[0], depth + 1) for i in range(len(regions))]
                step = Step(name, inputs, result, results, attrs, blocks, location)
            except CompileError as error:
                raise error.at(location) from None
            steps.append(step)
        return Block(list(range(first, first + len(types))), types, steps[:-1], steps[-1].operands)

    def place(self, text: str) -> str:
        """The op's name in the framework, if it has one, and the innermost file position."""
        if text.startswith('loc("-":'):
            return self.origin + text[7:-1]
        name, found = _NAME.match(text), _PLACE.search(text)
        position = f"{PurePath(found[1]).name}:{found[2]}:{found[3]}" if found else ""
        return (
            f"{name[1]} ({position})"
            if name and position
            else name[1]
            if name
            else position or self.origin
        )

    def type(self, mlir_type: Any) -> Type:
        if isinstance(mlir_type, ir.RankedTensorType):
            shape = tuple(size if size >= 0 else None for size in mlir_type.shape)
            if any(size and size >= 2**31 for size in shape):
                raise CompileError(f"{mlir_type} has an axis of 2^31 elements or more")
            found = Type(shape, _dtype(mlir_type.element_type))
        elif str(mlir_type).startswith(("tuple<", "!stablehlo.token")):
            found = Type((), None)
        else:
            raise CompileError(f"type {mlir_type} is not a tensor of known rank")
        self.types[mlir_type] = found
        return found

    def attribute(self, attribute: Any) -> Any:
        try:
            return self.attributes[attribute]
        except KeyError:
            decoded = self.attributes[attribute] = self.decode(attribute)
            return decoded

    def decode(self, attribute: Any) -> Any:
        if isinstance(attribute, ir.DenseElementsAttr):
            return self.dense(attribute)
        if isinstance(
            attribute, ir.DenseI64ArrayAttr | ir.DenseI32ArrayAttr | ir.DenseBoolArrayAttr
        ):
            return tuple(attribute)
        if isinstance(attribute, ir.ArrayAttr):
            return tuple(map(self.attribute, attribute))
        if isinstance(attribute, ir.DictAttr):
            entries = (attribute[index] for index in range(len(attribute)))
            return {entry.name: self.attribute(entry.attr) for entry in entries}
        if isinstance(attribute, ir.StringAttr):
            return attribute.value_bytes.decode(errors="replace")
        if isinstance(
            attribute, ir.IntegerAttr | ir.BoolAttr | ir.FloatAttr | ir.FlatSymbolRefAttr
        ):
            return attribute.value
        text = str(attribute)
        if text.startswith("#sdy"):
            return read_shardy(attribute, text, self.meshes)
        if text.startswith("#stablehlo.replica_group_mesh_axes<"):
            return read_groups(attribute, self.meshes)
        if structured := _STRUCTURED.get(text.partition("<")[0].removeprefix("#stablehlo.")):
            numbers = structured[0](attribute)
            return tuple(getattr(numbers, field) for field in structured[1].split())
        enum = re.fullmatch(r"#[\w.]+<(?:\w+ )?(\w+)>", text)
        return enum[1] if enum else text

    def dense(self, attribute: Any) -> Array:
        shape, dtype = self.type(attribute.type)
        if attribute.is_splat:  # read as one element, so that its size costs nothing
            one = ir.RankedTensorType.get(
                [1], attribute.type.element_type, loc=ir.Location.unknown(attribute.context)
            )
            attribute = ir.DenseElementsAttr.get_splat(one, attribute.get_splat_value())
            return np.broadcast_to(_elements(attribute, dtype, 1).reshape(()), shape)
        return _elements(attribute, dtype, int(np.prod(shape))).reshape(shape)


def _elements(attribute: Any, dtype: DType, count: int) -> Array:
    if not count:
        return np.empty(0, dtype.numpy)
    if dtype.name != "bf16":
        return np.asarray(attribute).astype(dtype.numpy, copy=False)
    # The bindings give bfloat16 no buffer. A long one prints as hex; a short one as numbers.
    body = str(attribute).removeprefix("dense<").rpartition("> :")[0]
    if body.startswith('"'):
        return np.frombuffer(bytes.fromhex(body[3:-1]), dtype.numpy)
    numbers = [
        np.array(int(word, 16), np.uint16).view(dtype.numpy) if "x" in word else float(word)
        for word in re.findall(r"[^\s,\[\]]+", body)
    ]
    return np.array(numbers, dtype.numpy)
