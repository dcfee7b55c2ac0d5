"""Reads a generated module by following its syntax tree. Only the generator's forms are known."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ttweave.canonical_ir import Graph, Role, Value
from ttweave.canonical_ir.types import TensorType
from ttweave.errors import UNKNOWN, CompileError, Location, unsupported
from ttweave.frontends.forge.calls import CALLS, Parameters
from ttweave.frontends.forge.formats import TORCH_TYPES, element_type
from ttweave.frontends.forge.outline import Outline
from ttweave.frontends.inputs import Declared
from ttweave.frontends.limits import MAX_NESTING, MAX_OPERATIONS, bounded_type, within
from ttweave.frontends.ttir.converter import Ints, checked
from ttweave.frontends.ttir.signature import InputTypes
from ttweave.frontends.ttir.source import Source

_PARAMETER = Parameters("*shape, requires_grad=True, dev_data_format=None, name=None")
_ADD_PARAMETER = Parameters("name, parameter, prepend_name=False")
_ADD_CONSTANT = Parameters("name, prepend_name=False, shape=None, dtype='Float32'")
_NAME = Parameters("name")
_MAX_LIST = 4096

type Scope = dict[str, Any]


@dataclass(eq=False, repr=False)
class _Instance:
    """A module or one of its layers."""

    class_name: str
    name: str
    fields: Scope = field(default_factory=dict)
    tensors: dict[str, Value] = field(default_factory=dict)


def read_module(source: Source, inputs: InputTypes) -> Graph:
    outline = Outline(source)
    name = source.choose("class derived from ForgeModule", list(outline.classes), outline.roots())
    return _Interpreter(outline, name).read(inputs)


def _not_generated(node: ast.AST) -> CompileError:
    return CompileError(
        f"this {type(node).__name__} is not a form that Forge's generator writes, and a module is "
        "read, never run. Use calls of forge.op with literal keywords, or compile the module's "
        "initial_graph.forge"
    )


class _Interpreter:
    def __init__(self, outline: Outline, class_name: str) -> None:
        self.outline, self.class_name, self.graph = outline, class_name, Graph()
        self.source_names = outline.source_names(class_name)
        self.instantiated: dict[str, None] = {}
        self.steps = self.depth = 0

    def read(self, inputs: InputTypes) -> Graph:
        forward = self._method(self.class_name, "forward")
        declared = [Declared(name, None, None) for name in _parameter_names(forward)[1:]]
        arguments = [
            self.graph.argument(each.name, bounded_type(type.shape, type.dtype))
            for each, type in zip(declared, inputs(declared), strict=True)
        ]
        returned = self._invoke(self._instantiate(self.class_name, "module"), "forward", arguments)
        values = returned if isinstance(returned, tuple | list) else [returned]
        self.graph.location = UNKNOWN
        for value, name in zip(values, _result_names(forward, len(values)), strict=True):
            if not isinstance(value, Value):
                raise CompileError("forward must return a tensor, or a tuple of tensors")
            self.graph.output(value, name)
        return self.graph

    def _method(self, class_name: str, name: str) -> ast.FunctionDef:
        if not (method := self.outline.classes[class_name].get(name)):
            raise CompileError(f"class {class_name} has no method {name}")
        return method

    def _instantiate(self, class_name: str, name: str) -> _Instance:
        self.instantiated[class_name] = None
        instance = _Instance(class_name, name)
        if method := self.outline.classes[class_name].get("__init__"):
            self._invoke(instance, "__init__", [name] if _parameter_names(method)[1:] else [])
        return instance

    def _invoke(self, instance: _Instance, name: str, arguments: Sequence[Any]) -> Any:
        method = self._method(instance.class_name, name)
        if len(names := _parameter_names(method)) != len(arguments) + 1:
            raise CompileError(
                f"{instance.class_name}.{name} takes {names[1:]}, but gets {len(arguments)} values"
            )
        scope = dict(zip(names, [instance, *arguments], strict=True))
        self._spend(len(method.body))
        for statement in method.body:
            if isinstance(statement, ast.Return) and statement.value:
                return self._execute(ast.copy_location(ast.Expr(statement.value), statement), scope)
            self._execute(statement, scope)
        return None

    def _spend(self, steps: int) -> None:
        self.steps += steps
        within(self.steps, MAX_OPERATIONS, "the count of statements, with loops unrolled,")

    def _execute(self, statement: ast.stmt, scope: Scope, *, in_loop: bool = False) -> Any:
        try:
            match statement:
                case ast.Assign([target], value):
                    self._assign(target, self._value(value, scope), scope)
                case ast.Expr(value):
                    return self._value(value, scope)
                case ast.For(ast.Name(name), over, body, []) if not in_loop:
                    items = self._sequence(over, scope)
                    self._spend(len(items) * len(body))
                    for scope[name] in items:
                        for inner in body:
                            self._execute(inner, scope, in_loop=True)
                case ast.Pass():
                    pass
                case _:
                    raise _not_generated(statement)
        except CompileError as error:
            raise error.at(Location("", f"line {statement.lineno}")) from None
        return None

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope[name] = value
            case ast.Attribute(_, "_value") if value is None:
                pass  # frees Forge's own copy of a tensor
            case ast.Attribute(ast.Name(name), key) if isinstance(scope.get(name), _Instance):
                is_parameter = isinstance(value, TensorType)
                owner = scope[name]
                is_layer = owner.class_name != self.class_name
                owner.fields[key] = (
                    self._add(owner, key, value, is_layer) if is_parameter else value
                )
            case ast.Tuple(targets) if isinstance(value, tuple) and len(value) == len(targets):
                for each, item in zip(targets, value, strict=True):
                    self._assign(each, item, scope)
            case _:
                raise _not_generated(target)

    def _add(self, owner: _Instance, name: Any, type: Any, prefixed: Any) -> Value:
        if not isinstance(type, TensorType) or checked("name", name, str) in owner.tensors:
            raise CompileError(f"{name} must be a new name, for a forge.Parameter or a constant")
        full = f"{owner.name}.{name}" if prefixed else name
        value = self.graph.argument(self.source_names.get(full, full), type, Role.PARAMETER)
        return owner.tensors.setdefault(name, value)

    def _sequence(self, node: ast.expr, scope: Scope) -> tuple[Any, ...]:
        if not isinstance(items := self._value(node, scope), tuple | list):
            raise _not_generated(node)
        return tuple(items)

    def _values(self, nodes: Sequence[ast.expr], scope: Scope) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += self._sequence(node.value, scope)
                within(len(values), _MAX_LIST, "the length of a list")
            else:
                values.append(self._value(node, scope))
        return values

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        if isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value >> 64:
            raise CompileError("an integer has more than 64 bits")
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name) and node.id in scope:
            return scope[node.id]
        self.depth += 1
        within(self.depth, MAX_NESTING, "the depth of expressions and layers")
        value = self._compound(node, scope)
        self.depth -= 1
        return value

    def _compound(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Call(ast.Attribute(ast.Call() as call, "set_src_layer"), [layer], []):
                return self._call(call, scope, checked("layer", self._value(layer, scope), str))
            case ast.Call():
                return self._call(node, scope, "")
            case ast.Tuple(items) | ast.List(items):
                values = _flat(self._values(items, scope))
                return tuple(values) if isinstance(node, ast.Tuple) else values
            case ast.UnaryOp(ast.USub(), operand):
                return -checked("a negated value", self._value(operand, scope), float)
            case ast.Name(name):
                raise CompileError(f"{name} is not defined before its use")
            case ast.Attribute(ast.Name(name), key) if isinstance(scope.get(name), _Instance):
                if key not in scope[name].fields:
                    raise CompileError(f"{name}.{key} is not set in __init__")
                return scope[name].fields[key]
            case ast.Attribute(_, key):
                package = self.outline.dotted(node).rpartition(".")[0]
                if package.startswith("forge.") and package.endswith("DataFormat"):
                    return element_type(key)
                if package == "torch" and key in TORCH_TYPES:
                    return TORCH_TYPES[key]
            case ast.Subscript(container, position):
                values = list(self._sequence(container, scope))
                index = checked("an index", self._value(position, scope), int)
                if not -len(values) <= index < len(values):
                    raise CompileError(f"index {index} is out of range for {len(values)} items")
                return values[index]
            case ast.JoinedStr([ast.Constant(str(prefix)), ast.FormattedValue(number, -1, None)]):
                return f"{prefix}{checked('a number', self._value(number, scope), int)}"
        raise _not_generated(node)

    def _call(self, node: ast.Call, scope: Scope, layer: str) -> Any:
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("super")), "__init__"):
                return None
        name = self.outline.dotted(node.func)
        if _is_op(name) and name.rpartition(".")[2] not in CALLS:
            raise self._unsupported()
        arguments = self._values(node.args, scope)
        keywords = {str(each.arg): self._value(each.value, scope) for each in node.keywords}
        if _is_op(name):
            return self._op(name.rpartition(".")[2], arguments, keywords, layer, node.lineno)
        if name in self.outline.classes:
            label = checked("name", _NAME.bind(arguments, keywords)["name"], str)
            return self._instantiate(name, label)
        if name in ("forge.Parameter", "forge.parameter.Parameter"):
            given = _PARAMETER.bind(arguments, keywords)
            return _tensor_type(given["shape"], given["dev_data_format"] or "Float32")
        match node.func, arguments:
            case ast.Attribute(ast.Name(me), method), _ if isinstance(scope.get(me), _Instance):
                if method not in scope[me].fields:
                    return self._own_method(scope[me], method, arguments, keywords)
            case ast.Attribute(container, "append"), [item]:
                if isinstance(items := self._value(container, scope), list):
                    within(len(items), _MAX_LIST, "the length of a list")
                    items += _flat([item])
                    return None
            case ast.Name("float"), [str(word)] if word.lower().strip("+-") in ("inf", "nan"):
                return float(word.strip("+-")) * (-1 if word.startswith("-") else 1)
            case ast.Name("range"), [int()] | [int(), int()]:
                within(arguments[-1] - [0, *arguments][-2], _MAX_LIST, "the length of a range")
                return tuple(range(*arguments))
        if name.partition(".")[0] in scope or isinstance(node.func, ast.Subscript):
            callee = self._value(node.func, scope)
            if isinstance(callee, _Instance) and not keywords:
                return self._invoke(callee, "forward", arguments)
        raise CompileError(f"cannot call {name or 'this'}: {_not_generated(node).reason}")

    def _own_method(
        self, owner: _Instance, method: str, arguments: list[Any], keywords: Scope
    ) -> Value:
        if method in ("get_parameter", "get_constant"):
            name = checked("name", _NAME.bind(arguments, keywords)["name"], str)
            if name not in owner.tensors:
                raise CompileError(f"{name} is not added in __init__")
            return owner.tensors[name]
        if method == "add_parameter":
            given = _ADD_PARAMETER.bind(arguments, keywords)
            return self._add(owner, given["name"], given["parameter"], given["prepend_name"])
        if method == "add_constant":
            given = _ADD_CONSTANT.bind(arguments, keywords)
            type = _tensor_type(given["shape"], given["dtype"])
            return self._add(owner, given["name"], type, given["prepend_name"])
        raise CompileError(
            f"cannot call self.{method}: a module is read, never run. Values come from --weights"
        )

    def _op(self, name: str, arguments: list[Any], keywords: Scope, layer: str, line: int) -> Value:
        try:
            attrs = CALLS[name].parameters.bind(arguments, keywords)
            label = checked("name", attrs.pop("name"), str)
            self.graph.location = Location(f"forge.op.{name}", layer or label or f"line {line}")
            return CALLS[name](self.graph, attrs)
        except CompileError as error:
            raise error.at(Location(f"forge.op.{name}", f"line {line}")) from None

    def _unsupported(self) -> CompileError:
        calls = [call for name in self.instantiated for call in self.outline.calls(name, "forward")]
        calls += [
            call for name in self.instantiated for call in self.outline.calls(name, "__init__")
        ]
        error = unsupported(
            Location(name, f"line {line}")
            for name, line in sorted(calls, key=lambda call: call[1])
            if _is_op(name) and name.rpartition(".")[2] not in CALLS
        )
        return error.at(Location("", f"class {self.class_name}"))


def _is_op(name: str) -> bool:
    return name.startswith("forge.op.")


def _flat(items: list[Any]) -> list[Any]:
    if any(isinstance(item, tuple | list) for item in items):
        raise CompileError("no op takes a list of lists")
    return items


def _tensor_type(shape: Any, format: Any) -> TensorType:
    return bounded_type(checked("shape", shape, Ints), element_type(format))


def _parameter_names(method: ast.FunctionDef) -> list[str]:
    given = method.args
    if given.vararg or given.kwarg or given.kwonlyargs or method.decorator_list:
        reason = f"{method.name} must take plain named arguments, and have no decorator"
        raise CompileError(reason, Location("", f"line {method.lineno}"))
    return [argument.arg for argument in given.posonlyargs + given.args]


def _result_names(forward: ast.FunctionDef, count: int) -> list[str | None]:
    """The variables that `forward` returns, where it returns variables."""
    returned = next((each.value for each in forward.body if isinstance(each, ast.Return)), None)
    nodes = returned.elts if isinstance(returned, ast.Tuple | ast.List) else [returned]
    names = [node.id if isinstance(node, ast.Name) else None for node in nodes]
    return names if len(names) == count else [None] * count
