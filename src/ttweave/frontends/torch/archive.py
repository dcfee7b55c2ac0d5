"""Reads a `.pt2` archive as data.

`torch.export.load` unpickles parts of an archive and hands others to `sympify`, and both run
code. Here the graph is read as JSON, and the weights are mapped from the file as raw bytes.
"""

import io
import json
import math
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ttweave.errors import CompileError, Location
from ttweave.files import reporting
from ttweave.frontends.limits import MAX_NESTING, check_shape
from ttweave.frontends.torch.expressions import symbol
from ttweave.frontends.torch.interpreter import MALFORMED
from ttweave.frontends.torch.program import (
    Block,
    Input,
    Kind,
    Node,
    Output,
    Program,
    Recorded,
    Ref,
    Size,
    place,
)  # fmt: skip
from ttweave.frontends.torch.signatures import (
    Tree,
    output_names,
    tree_of,
    update_targets,
    with_paths,
)
from ttweave.mapped_files import MappedFile

HOW_TO_EXPORT = (
    "Load it yourself if you trust it, and save it again with "
    "torch.export.save(torch.export.export(model, example_inputs), 'model.pt2')"
)
_MOST_INFLATED = 1 << 30
_SCHEMA_VERSION = 8
_SCALAR_TYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32",
    8: "float64", 9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16",
    28: "uint16", 29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz", 33: "float8_e8m0fnu", 34: "uint32", 35: "uint64",
}  # fmt: skip
_ENUMS = {
    "as_scalar_type": {number: getattr(torch, name) for number, name in _SCALAR_TYPES.items()},
    "as_layout": dict.fromkeys(range(1, 7), "a sparse layout") | {7: torch.strided},
    "as_memory_format": {
        1: torch.contiguous_format, 2: torch.channels_last, 3: torch.channels_last_3d,
        4: torch.preserve_format,
    },
}  # fmt: skip
"""The schema's numbers. Importing Torch's own tables takes longer than a compile."""
_PLAIN = {"as_int", "as_ints", "as_int_lists", "as_bool", "as_bools", "as_string", "as_strings"}


def read_archive(path: Path) -> Program:
    try:
        with reporting("read", path), zipfile.ZipFile(path) as file:
            return _Archive(path, file).program()
    except (zipfile.BadZipFile, zlib.error, EOFError, struct.error, *MALFORMED) as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        raise CompileError(f"{path} is damaged, or is no torch.export archive ({cause})") from error


class _Archive:
    def __init__(self, path: Path, file: zipfile.ZipFile) -> None:
        self.path = path
        self.entries = {info.filename.partition("/")[2]: info for info in file.infolist()}
        self.mapped = np.frombuffer(MappedFile.open(path, writable=True), np.uint8)
        self.storages: dict[str, Any] = {}

    def program(self) -> Program:
        name = self._model_name()
        model = self._json(f"models/{name}.json")
        if (major := model["schema_version"]["major"]) != _SCHEMA_VERSION:
            raise CompileError(f"{self.path} has schema version {major}; export the model again")
        module = model["graph_module"]
        graph, signature = module["graph"], module["signature"]
        held = self._tensors("weights", name) | self._tensors("constants", name)
        inputs = [_input(spec, graph, held) for spec in signature["input_specs"]]
        call = module["module_call_graph"][0]["signature"]
        fields = module.get("treespec_namedtuple_fields", {})
        given, returned = (_tree(json.loads(call[k])[1], fields) for k in ("in_spec", "out_spec"))
        positions = update_targets(inputs)
        inputs = with_paths(inputs, given, call.get("forward_arg_names") or ())
        names = iter(output_names(returned))
        outputs = [_output(spec, names, positions) for spec in signature["output_specs"]]
        program = Program(_block(graph, 0), inputs, outputs, guards=model.get("guards_code", ()))
        for size, bounds in model["range_constraints"].items():
            high = bounds["max_val"]
            program.ranges[size] = (bounds["min_val"] or 0, math.inf if high is None else high)
        for tensor in graph["tensor_values"].values():
            for size in (size["as_expr"] for size in tensor["sizes"] if "as_expr" in size):
                if size["hint"] and (found := symbol(size["expr_str"])):
                    program.traced[found] = size["hint"]["as_int"]
        program.examples = lambda: self._examples(name)
        return program

    def _model_name(self) -> str:
        names = [m[1] for e in self.entries if (m := re.fullmatch(r"models/([^/]+)\.json", e))]
        if "model" in names or len(names) == 1:
            return "model" if "model" in names else names[0]
        if "data.pkl" in self.entries:
            what = "a TorchScript module" if "constants.pkl" in self.entries else "a pickle"
            raise CompileError(
                f"{self.path} is {what} (torch.save or torch.jit.save), and loading it would "
                f"run its code. {HOW_TO_EXPORT}"
            )
        found = f"the programs {', '.join(names)}" if names else "no exported program"
        raise CompileError(f"{self.path} holds {found}; save one with torch.export.save")

    def _bytes(self, entry: str) -> Any:
        """Torch stores entries as they are, so they are mapped; an archive may be zipped anew."""
        info = self.entries[entry]
        if info.compress_type != zipfile.ZIP_STORED:
            if info.file_size > max(_MOST_INFLATED, 4 * info.compress_size):
                raise CompileError(f"{entry} in {self.path} inflates to more than 1 GiB")
            with zipfile.ZipFile(self.path) as file:
                return np.frombuffer(bytearray(file.read(info)), np.uint8)
        skipped = sum(struct.unpack_from("<HH", self.mapped.data, info.header_offset + 26))
        start = info.header_offset + 30 + skipped
        return self.mapped[start : start + info.file_size]

    def _json(self, entry: str) -> Any:
        return json.loads(self._bytes(entry).tobytes())

    def _tensors(self, folder: str, name: str) -> dict[str, Any]:
        listing = f"data/{folder}/{name}_{folder}_config.json"
        if listing not in self.entries:
            raise CompileError(f"{self.path} keeps its {folder} as a pickle. {HOW_TO_EXPORT}")
        tensors = {}
        for key, payload in self._json(listing)["config"].items():
            if payload["use_pickle"]:
                raise CompileError(
                    f"{key} in {self.path} is a pickled object, and loading it would run its "
                    "code; export the model with plain tensors"
                )
            entry = f"data/{folder}/{payload['path_name']}"
            tensors[key] = self._tensor(entry, _recorded(payload["tensor_meta"]))
        return tensors

    def _tensor(self, entry: str, recorded: Recorded) -> Any:
        dtype, shape, strides, offset = recorded
        if entry not in self.storages:
            self.storages[entry] = torch.from_numpy(np.require(self._bytes(entry), None, "W"))
        if not len(self.storages[entry]):  # an empty tensor, or a fake one, which has no values
            return torch.empty(shape, dtype=dtype, device="meta" if math.prod(shape) else "cpu")
        if self.storages[entry].data_ptr() % dtype.itemsize:
            self.storages[entry] = self.storages[entry].clone()
        return self.storages[entry].view(dtype).as_strided(shape, strides, offset)

    def _examples(self, name: str) -> list[Any]:
        """The export's example inputs, if Torch's loader of plain tensors can read them."""
        try:
            content = io.BytesIO(self._bytes(f"data/sample_inputs/{name}.pt"))
            return list(
                torch.utils._pytree.tree_leaves(torch.load(content, "cpu", weights_only=True))
            )
        except Exception:  # it raises whatever a damaged pickle leads to
            return []


def _size(size: Any) -> Size:
    return int(size["as_int"]) if "as_int" in size else str(size["as_expr"]["expr_str"])


def _recorded(tensor: Any) -> Recorded:
    shape, strides = ([_size(size) for size in tensor[key]] for key in ("sizes", "strides"))
    check_shape(tuple(size for size in shape if isinstance(size, int)))
    dtype = _ENUMS["as_scalar_type"][tensor["dtype"]]
    return Recorded(dtype, shape, strides, _size(tensor["storage_offset"]))


def _argument(argument: Any, depth: int = 0) -> Any:
    """One of the schema's unions. A name stands for a value."""
    if isinstance(argument, list):
        return [_argument(item, depth) for item in argument]
    ((kind, content),) = argument.items()
    if kind in ("name", "as_name"):
        return Ref(content)
    if kind in _PLAIN:
        return content
    if kind in _ENUMS:
        return _ENUMS[kind][content]
    if kind.startswith("as_float"):  # infinities and NaN are strings
        return np.array(content, float).tolist()
    match kind:
        case "as_none" | "as_device":
            return None
        case "as_graph":
            return _block(content["graph"], depth + 1)
        case "as_operator":
            return _target(content)
        case "as_complex":
            return complex(float(content["real"]), float(content["imag"]))
        case "as_custom_obj" | "as_string_to_argument":
            return kind
    return _argument(content, depth)


def _target(name: str) -> str:
    if name.startswith("torch.ops."):
        return name.removeprefix("torch.ops.")
    module, _, function = name.rpartition(".")
    return f"operator.{function}" if module in ("_operator", "builtins", "math", "torch") else name


def _names(outputs: list[Any]) -> list[str]:
    return [output.name if isinstance(output, Ref) else "" for output in outputs]


def _block(graph: Any, depth: int) -> Block:
    if depth > MAX_NESTING:
        raise CompileError(f"branches and loops nest deeper than {MAX_NESTING}")
    recorded = {name: _recorded(tensor) for name, tensor in graph["tensor_values"].items()}
    block = Block(_names(_argument(graph["inputs"])), [], _argument(graph["outputs"]), recorded)
    for node in graph["nodes"]:
        target, outputs = _target(node["target"]), _argument(node["outputs"])
        args, kwargs = [], {}
        for given in node["inputs"]:
            by_name = given["name"] and not target.startswith("operator.")
            if by_name:
                kwargs[given["name"]] = _argument(given["arg"], depth)
            else:
                args.append(_argument(given["arg"], depth))
        many = len(outputs) == 1 and isinstance(outputs[0], list)
        names = _names(outputs[0] if many else outputs)
        whole = len(names) == 1 and not many and not target.startswith("higher_order.")
        module = node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")
        name = node.get("name") or "".join(names[:1])
        where = place("".join(module[1:2]), name, node["metadata"].get("stack_trace", ""))
        block.nodes.append(
            Node(Location(target, where), args, kwargs, names[0] if whole else names)
        )
    return block


def _input(spec: Any, graph: Any, held: dict[str, Any]) -> Input:
    ((kind, content),) = spec.items()
    if kind == "token":
        return Input("", Kind.FIXED)
    if kind == "constant_input":
        return Input(content["name"], Kind.FIXED, _argument(content["value"]))
    if kind != "user_input":
        name = content[f"{kind}_name"]
        return Input(name, Kind.WEIGHT, held[name], is_buffer=kind == "buffer")
    value = _argument(content["arg"])
    if not isinstance(value, Ref):
        return Input("constant", Kind.FIXED, value)
    if value.name in graph["sym_int_values"]:
        return Input(value.name, Kind.SIZE, _size(graph["sym_int_values"][value.name]))
    return Input(value.name, Kind.TENSOR)


def _output(spec: Any, names: Any, positions: dict[tuple[bool, str], int]) -> Output:
    ((kind, content),) = spec.items()
    if kind.endswith("_mutation"):
        return Output(
            updates=positions[kind.startswith("user"), content[kind.replace("_mutation", "_name")]]
        )
    return Output(next(names, None) if kind == "user_output" else None)


def _tree(spec: Any, fields: dict[str, Any]) -> Tree | None:
    if spec["type"] is None:
        return None
    context, named = spec["context"], spec["type"] == "collections.namedtuple"
    if named:
        context = fields.get(context, {}).get("field_names")
    elif isinstance(context, str) and context.startswith("["):
        context = json.loads(context)
    return tree_of(context, [_tree(child, fields) for child in spec["children_spec"]], named)
