"""`--emit python`: a stand-alone script that needs `ttnn` and not ttweave."""

from pathlib import Path

from ttweave.canonical_ir.mesh import ONE_CHIP, Mesh, regions
from ttweave.device_ir import host_checks, sizes
from ttweave.device_ir.call import placement
from ttweave.device_ir.memory import borrowed_state
from ttweave.device_ir.program import L1_SMALL_SIZE, Module, Port, Program
from ttweave.device_ir.sizes import Dimension
from ttweave.runtime.mesh import communicates
from ttweave.runtime.source import Source
from ttweave.runtime.variables import FOR_SIMULATOR, NO_INSPECTOR

_HEADER = f'''\
"""A TT-NN program, written by ttweave.

    python THIS.py INPUTS.npz OUTPUTS.npz [ENTRY_POINT]

The weights are read from THIS.py.safetensors, beside this file.
"""

import json
import os
import sys
from pathlib import Path

# Without these, tt-metal listens on a port.
settings = {NO_INSPECTOR}
if os.environ.get("TT_METAL_SIMULATOR"):
    settings |= {FOR_SIMULATOR}
for name, value in settings.items():
    os.environ.setdefault(name, value)

import ml_dtypes  # teaches NumPy the name "bfloat16"

'''

_DRIVER = '''

class Model:
    """Keeps weights, prepared weights and state on the device, for all entry points and sizes.
    Call it with a dict of arrays, and with the entry point's name if there are several."""

    def __init__(self, device, weights):
        self.device, self.weights, self.prepared, self.state = device, weights, {}, {}
        self.kept, self.parameters, self.clean = {}, {}, set()

    def array(self, entry, name, given):
        kind, shape, dtype, _ = entry["arguments"][name]
        array = given[name] if name in given else self.parameters.get(name, self.weights.get(name))
        if array is None and kind != "state":
            raise KeyError(f"input {name!r} is missing")
        array = np.zeros(shape) if array is None else np.asarray(array)
        if array.shape != shape:
            raise ValueError(f"input {name!r} must have shape {shape}, got {array.shape}")
        wide = dtype.endswith("int64") and array.size
        if wide and not -(2**31) <= array.min() <= array.max() < 2**31:
            raise ValueError(f"input {name!r} does not fit the device's 32-bit integers")
        return array.astype(dtype)

    def tensor(self, entry, name, given):
        kind, _, _, placement = entry["arguments"][name]
        parts = entry["argument parts"].get(name)
        if kind == "state" and name in self.state:
            writer, index, tensor = self.state[name]
            if writer["result parts"].get(index) == parts:
                return tensor
            return self.upload(self.result(writer, index, tensor), parts, placement)
        if kind != "parameter":
            return self.upload(self.array(entry, name, given), parts, placement)
        forms, form = self.kept.setdefault(name, {}), repr((placement, parts))
        if form not in forms:
            forms[form] = self.upload(self.array(entry, name, given), parts, placement)
        return forms[form]

    def current(self, entry, name, given):
        if name in self.state and entry["arguments"][name][0] == "state":
            return self.result(*self.state[name])
        return self.array(entry, name, given)

    def check(self, entry, given):
        """Refuses an index out of range, a divisor of zero or a NaN that would be lost, before
        anything has changed. A weight or state that had no NaN is not looked at again."""
        computed = computed_steps(entry["steps"], lambda name: self.current(entry, name, given))
        if failed := first_failure(computed, entry["checks"]):
            raise ValueError(failed.message)
        names = entry["nan checks"].names - (self.clean - given.keys())
        suspects = {name for name in names if has_nan(self.current(entry, name, given))}
        self.clean = (self.clean | names) - suspects - given.keys()
        if name := lost_nan(entry["nan checks"], suspects, lambda n: self.current(entry, n, given)):
            raise ValueError(nan_message(f"{entry['arguments'][name][0]} {name}"))

    def upload(self, array, parts, placement):
        return upload(self.device, [array[part] for part in parts] if parts else array, *placement)

    def result(self, entry, index, tensor):
        """On a mesh, it puts the chips' parts together. An assertion must hold on all."""
        _, kind, shape, dtype, _, bits = entry["results"][index]
        if tensor is None:
            whole = np.zeros(shape)
        elif parts := entry["result parts"].get(index):
            arrays = download_parts(tensor)
            whole = np.ones(shape, arrays[0].dtype)
            for part, array in reversed(list(zip(parts, arrays * len(parts)))):
                held = whole[(*part, ...)]
                array = array.reshape(held.shape)
                held[...] = np.logical_and(held, array) if kind == "assert" else array
        else:
            whole = download(tensor)
        whole = whole.astype(f"u{np.dtype(dtype).itemsize}" if bits else dtype)
        return whole.view(dtype).reshape(shape)

    def __call__(self, given, entry_point=None):
        if entry_point is None and len(ENTRY_POINTS) == 1:
            (entry_point,) = ENTRY_POINTS
        if entry_point not in ENTRY_POINTS:
            raise ValueError(f"name one of the entry points {', '.join(ENTRY_POINTS)}")
        dimensions, entries = ENTRY_POINTS[entry_point]
        given = {name: np.asarray(array) for name, array in given.items()}
        given |= {n: x.view("bfloat16") for n, x in given.items() if x.dtype.kind == "V"}
        shapes = [{name: each[1] for name, each in e["arguments"].items()} for e in entries]
        known = {name: array.shape for name, array in given.items() if name in shapes[0]}
        choice = choose(dimensions, shapes, known) if dimensions else Choice(0)
        results = self.run(entries[choice.program], choice.inputs(given))
        return dict(zip(results, choice.results(list(results.values()))))

    def run(self, entry, given):
        self.check(entry, given)
        arguments = entry["arguments"]
        for name in given.keys() & arguments.keys():
            if arguments[name][0] == "parameter":
                self.parameters[name] = self.array(entry, name, given)
                self.kept[name], self.prepared = {}, {}
        inputs = [self.tensor(entry, name, given) for name in arguments if arguments[name][-1]]
        for name, slots in entry["cached from"].items():
            if name not in self.prepared:
                self.prepared[name] = PROGRAMS[name](self.device, [inputs[n] for n in slots], {})
        outputs = PROGRAMS[entry["name"]](self.device, inputs, self.prepared)
        results, state = {}, {}
        for index, (name, kind, _, _, slot, _) in enumerate(entry["results"]):
            tensor = None if slot is None else outputs[slot]
            if kind == "state":
                state[name] = entry, index, copied(tensor) if name in entry["borrowed"] else tensor
                continue
            array = self.result(entry, index, tensor)
            if kind == "output":
                results[name] = array
            elif kind == "print":
                print(name.replace("{}", str(array), 1))
            elif not array.all():
                raise AssertionError(name)
        self.state.update(state)
        return results
'''

_MAIN = '''

def read_weights(path):
    """A safetensors file is the length of a JSON header, that header, and then the arrays."""
    content = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(bytes(content[8:start]))
    if header.get("__metadata__", {{}}).get("ttweave.weights") != WEIGHTS_ID:
        raise ValueError(f"{{path}} holds the weights of another program")
    return {{
        name: content[start:][slice(*header[name]["data_offsets"])].view(dtype).reshape(shape)
        for _, entries in ENTRY_POINTS.values()
        for entry in entries
        for name, (kind, shape, dtype, _) in entry["arguments"].items()
        if name in header and kind != "input"
    }}


if __name__ == "__main__":
    weights = read_weights(__file__ + ".safetensors") if WEIGHTS_ID else {{}}
    {fabric}device = ttnn.open_{device}({which}, l1_small_size=L1_SMALL_SIZE)
    try:
        require_chip(device, *CHIP)
        np.savez(sys.argv[2], **Model(device, weights)(dict(np.load(sys.argv[1])), *sys.argv[3:4]))
    finally:
        ttnn.close_{device}(device)
'''


def _described(port: Port) -> str:
    return f"{port.kind!r}, {port.shape!r}, {port.dtype.numpy.name!r}"


def _parts(port: Port, mesh: Mesh) -> str:
    boxes = regions(port.shape, port.cuts, mesh)
    spelled = ("".join(f"{part.start}:{part.stop}," for part in box) or "()" for box in boxes)
    return f"[{', '.join(f'np.s_[{box}]' for box in spelled)}]"


def _argument(program: Program, port: Port) -> str:
    spec = program.spec_of(port)
    held = spec and f"({list(spec.shape)}, {placement(spec)})"
    return f"{port.name!a}: ({_described(port)}, {held})"


def _entry(module: Module, program: Program) -> list[str]:
    mesh, arguments, results = module.mesh, program.arguments, program.results
    slots = {tensor: slot for slot, tensor in enumerate(program.inputs)}
    read = host_checks.arguments_read(program.steps) | program.nan_checks.names
    read.update(
        n for each in module.dimensions.get(program.entry_point, ()) for n, _ in each.inputs
    )
    tables = {
        "arguments": [
            _argument(program, p) for p in arguments if p.slot is not None or p.name in read
        ],
        "argument parts": [f"{p.name!a}: {_parts(p, mesh)}" for p in arguments if p.cuts],
        "result parts": [
            f"{index}: {_parts(port, mesh)}"
            for index, port in enumerate(results)
            if port.cuts or (port.kind == "assert" and mesh != ONE_CHIP)
        ],
        "cached from": [
            f"{callee.name!a}: {[slots[tensor] for tensor in call.inputs]}"
            for call, callee in module.cached_calls(program)
        ],
    }
    lists = {
        "results": [f"({p.name!a}, {_described(p)}, {p.slot!r}, {p.bits!r})" for p in results],
        "borrowed": list(map(ascii, sorted(borrowed_state(program)))),
        "steps": list(map(ascii, program.steps)),
        "checks": [ascii(c._replace(location=tuple(c.location))) for c in program.checks],
    }
    lines = ["{", f'    "name": {program.name!a},', f'    "nan checks": {program.nan_checks!a},']
    for (opening, closing), fields in (("{}", tables), ("[]", lists)):
        for name, items in fields.items():
            lines += [f'    "{name}": {opening}', *(f"        {item}," for item in items)]
            lines += [f"    {closing}," if items else f"{lines.pop()}{closing},"]
    return [*lines, "},"]


def _dimension(dimension: Dimension) -> str:
    """The text of a number such as an infinity is no literal."""
    fills = ", ".join(f"{name!a}: float('{fill}')" for name, fill in dimension.fills.items())
    return f"{dimension._replace(fills={})!a}" + f"._replace(fills={{{fills}}})" * bool(fills)


def _main(module: Module) -> str:
    if module.mesh == ONE_CHIP:
        return _MAIN.format(fabric="", device="device", which="device_id=0")
    fabric = "ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)\n    " * communicates(module)
    return _MAIN.format(fabric=fabric, device="mesh_device", which=f"ttnn.MeshShape{module.mesh}")


def write_script(module: Module) -> str:
    lines = [
        "",
        "",
        "# Each entry point has its dimensions, and a program for each combination of their sizes.",
        "# An argument has a kind, a shape, a type, and how the program takes it, if it does.",
        "# A result has a name, a kind, a shape, a type, its slot, and whether it is held as bits.",
        "# `parts` say what each chip of a mesh has of an array that is not simply copied.",
        "ENTRY_POINTS = {",
    ]
    for name, programs in module.entry_points.items():
        dimensions = ", ".join(map(_dimension, module.dimensions.get(name, ())))
        lines.append(f"    {name!a}: ([{dimensions}], [")
        lines += [f"        {line}" for program in programs for line in _entry(module, program)]
        lines.append("    ]),")
    lines += [
        "}",
        f"WEIGHTS_ID = {module.weights_id!r}",
        f"CHIP = {module.chip!r}",
        f"L1_SMALL_SIZE = {L1_SMALL_SIZE}",
        "",
    ]
    support = Path(__file__).with_name("worker").joinpath("support.py")
    copied = "\n\n".join(
        Path(f).read_text() for f in (support, host_checks.__file__, sizes.__file__)
    )
    tables = "\n".join(lines)
    return f"{_HEADER}{copied}\n\n{Source(module).text.strip()}\n{tables}{_DRIVER}{_main(module)}"
