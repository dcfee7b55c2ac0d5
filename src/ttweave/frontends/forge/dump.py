"""Reads a `.forge` graph dump. It follows Forge's writer; no real dump is public to test it on."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ttweave.canonical_ir import Graph, Role, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import Array, DType, TensorType
from ttweave.errors import UNKNOWN, CompileError, Location, unsupported
from ttweave.frontends.forge.dump_ops import field, op_name, op_of
from ttweave.frontends.forge.formats import element_type
from ttweave.frontends.forge.ops import FORGE
from ttweave.frontends.limits import MAX_OPERATIONS, bounded_type, check_shape, within
from ttweave.frontends.ttir.converter import Ints, checked, conformed

_EDGE = re.compile(r"(\w+): (.*) \(port_([0-9]{1,6})\)(?: ublock_order\([rc]\))?", re.DOTALL)
_DECIMAL = re.compile(r"-?(?:[0-9]{1,40}(?:\.[0-9]+)?|inf|nan)")
_HALF_A_DIGIT = 5e-7

type Node = dict[str, Any]


def read_dump(document: dict[str, Any], weights: Mapping[str, Array]) -> Graph:
    """`weights` is only asked for the scalars that the dump has rounded away."""
    nodes = field(document, "nodes", dict)
    within(len(nodes), MAX_OPERATIONS, "the count of nodes")
    if any(field(nodes, name, dict).get("opcode") == "RelayOp" for name in nodes):
        raise CompileError(
            "this is a dump of TVM's Relay graph, which has no attributes; "
            "compile forge_reports/Passes/initial_graph.forge"
        )
    order = field(document, "topological_sorted_nodes", list)
    if not all(isinstance(name, str) and name in nodes for name in order):
        raise CompileError('"topological_sorted_nodes" names a node that "nodes" lacks')
    return _Dump({name: nodes[name] for name in order}, weights).read()


def _natural(name: str) -> list[str]:
    """Sorts input_2 before input_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]


def _type(node: Node) -> TensorType:
    shape = checked("shape", field(field(node, "cache", dict), "shape", list), Ints)
    return bounded_type(shape, element_type(node.get("output_df")))


def _producers(node: Node) -> list[str]:
    """The operands, in the order of their ports."""
    ports: dict[int, str] = {}
    for edge in field(node, "incoming_edge_port_info", list, []):
        if not (found := _EDGE.fullmatch(str(edge))):
            raise CompileError(f"cannot read the edge {str(edge)[:80]!r}")
        if found[1] == "PartialDataCopy":
            raise CompileError("an edge of type PartialDataCopy is not supported")
        is_data = found[1] in ("Data", "DataLoopback")
        if is_data and ports.setdefault(int(found[3]), found[2]) != found[2]:
            raise CompileError(f"port {found[3]} has two operands")
    if sorted(ports) != [*range(len(ports))]:
        raise CompileError(f"its operands are at ports {sorted(ports)}, which leave a gap")
    return [ports[port] for port in range(len(ports))]


def _is_certain(number: float, dtype: DType) -> bool:
    """Whether six decimals tell the scalar: they fit one value of its type alone, or they spell
    a non-zero binary fraction such as 0.125 exactly."""
    if not dtype.is_float or not np.isfinite(number) or (number and (number * 64).is_integer()):
        return True
    with np.errstate(over="ignore"):
        low, high = np.array([number - _HALF_A_DIGIT, number + _HALF_A_DIGIT], dtype.numpy)
    return bool(low == high)


class _Dump:
    def __init__(self, nodes: dict[str, Node], weights: Mapping[str, Array]) -> None:
        self.nodes, self.weights, self.graph = nodes, weights, Graph()
        self.values: dict[str, Value] = {}
        self.producers: dict[str, list[str]] = {}
        self.lost: list[str] = []

    @contextmanager
    def _at(self, name: str) -> Iterator[Node]:
        node = self.nodes[name]
        tags = node.get("tags")
        layer = tags.get("layer") if isinstance(tags, dict) else None
        place = f"{name} ({layer})" if isinstance(layer, str) and layer else name
        self.graph.location = Location(f"forge.{str(node.get('type', 'node'))[:60]}", place)
        try:
            yield node
        except CompileError as error:
            raise error.at(self.graph.location) from None

    def _having(self, *opcodes: str) -> list[str]:
        return [name for name, node in self.nodes.items() if node.get("opcode") in opcodes]

    def read(self) -> Graph:
        ids, missing = {}, []
        for name in self.nodes:
            with self._at(name) as node:
                self.producers[name] = _producers(node)
                opcode = field(node, "opcode", str)
                if opcode == "Output":
                    ids[name] = field(node, "unique_id", int)
                elif opcode == "ForgeOp" and op_name(node) not in FORGE:
                    missing.append(self.graph.location)
                elif opcode not in ("Input", "ForgeOp", "Queue"):
                    raise CompileError(f"unknown opcode {opcode[:40]}")
        if missing:
            raise unsupported(missing)
        if not ids:
            raise CompileError("the graph has no output")
        self._declare_inputs()
        for name in self._having("ForgeOp", "Queue", "Output"):
            with self._at(name) as node:
                self.values[name] = conformed(self._compute(name), _type(node), may_broadcast=False)
        self.graph.location = UNKNOWN
        for name in sorted(ids, key=ids.__getitem__):
            self.graph.output(self.values[name], name)
        for name in filter(self.producers.get, self._having("Input")):  # a loop back to an input
            with self._at(name):
                if "argument" not in (state := self.values[name]).attrs:
                    raise CompileError("a scalar constant cannot be written")
                self.graph.update(
                    state, conformed(self._compute(name), state.type, may_broadcast=False)
                )
        return self.graph

    def _declare_inputs(self) -> None:
        """The dump does not keep the order of the inputs: they come by name, then parameters."""
        roles = {}
        for name in self._having("Input"):
            is_held = self.nodes[name].get("type") in ("Constant", "Input::parameter")
            roles[name] = Role.PARAMETER if is_held else Role.INPUT
        for name in sorted(roles, key=lambda n: (roles[n] is Role.PARAMETER, _natural(n))):
            with self._at(name) as node:
                scalar = self._scalar(name, node) if "constant_value" in node else None
                role = Role.STATE if self.producers[name] else roles[name]
                self.values[name] = scalar or self.graph.argument(name, _type(node), role)
        if self.lost:
            raise CompileError(
                "Forge wrote these scalars to six decimals, which does not tell their values: "
                f"{', '.join(self.lost)}. Give each in --weights, under that name"
            )

    def _scalar(self, name: str, node: Node) -> Value | None:
        """The constant; or None if it is to be a parameter, which `--weights` gives."""
        text, type = field(node, "constant_value", str), _type(node)
        if not _DECIMAL.fullmatch(text):
            raise CompileError(f"constant_value {text[:40]!r} is not a number")
        if name in self.weights:
            given = np.asarray(self.weights[name])
            is_number = given.size == 1 and given.dtype.kind in "biufV" and not given.dtype.names
            wanted = np.array(float(text))
            slack = 2.0 ** -(8 if type.dtype.bits == 16 else 23)
            if is_number and not np.isclose(given.astype(float), wanted, slack, 1e-6, True).all():
                raise CompileError(f"--weights gives {given.item()}, but the dump says {text}")
            return None
        if not _is_certain(float(text), type.dtype):
            self.lost.append(f"{name} (about {text})")
        return tt.full(self.graph, type.shape, float(text), type.dtype)

    def _compute(self, name: str) -> Value:
        node, producers = self.nodes[name], self.producers[name]
        if missing := [producer for producer in producers if producer not in self.values]:
            raise CompileError(f"its operand {missing[0]} is not an earlier node")
        operands = [self.values[producer] for producer in producers]
        for port, steps in enumerate(field(node, "input_tms", list, [])):
            if steps and (port >= len(operands) or not isinstance(steps, list)):
                raise CompileError(f'"input_tms" has no list of ops for an operand at port {port}')
            for step in steps or ():
                operands[port] = self._apply(*op_of(step), [operands[port]], None)
        if node["opcode"] != "ForgeOp":
            return self._apply("nop", {}, operands, None)
        op, attrs = op_of(node)
        if op == "logical_and" and len(producers) == 2 and producers[0] == producers[1]:
            raise CompileError(
                "Forge's LogicalAnd records its first operand twice, so the second is lost; "
                "compile the generated module, or correct port 1 in the dump"
            )
        return self._apply(op, attrs, operands, _type(node))

    def _apply(
        self, op: str, attrs: dict[str, Any], operands: list[Value], result: TensorType | None
    ) -> Value:
        if op not in FORGE:
            raise unsupported([Location(f"forge.{op}", "an edge")])
        value: Value = FORGE[op](self.graph, operands, attrs, result)
        check_shape(value.shape)
        return value
