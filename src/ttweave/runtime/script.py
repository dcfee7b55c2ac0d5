"""`--emit python`: a stand-alone script that needs `ttnn` and not ttweave."""

from pathlib import Path

from ttweave.canonical_ir.mesh import ONE_CHIP, regions
from ttweave.device_ir import host_checks
from ttweave.device_ir.call import placement
from ttweave.device_ir.program import L1_SMALL_SIZE, Module, Port
from ttweave.runtime.mesh import communicates
from ttweave.runtime.source import Source
from ttweave.runtime.variables import FOR_SIMULATOR, NO_INSPECTOR

_HEADER = f'''\
"""A TT-NN program, written by ttweave.

    python THIS.py INPUTS.npz OUTPUTS.npz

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
    """Keeps weights, prepared weights and state on the device. Call it with a dict of arrays."""

    def __init__(self, device, weights):
        self.device, self.weights, self.prepared, self.state = device, weights, None, {}
        self.kept, self.parameters = {}, {}

    def array(self, name, given):
        kind, shape, dtype, _ = ARGUMENTS[name]
        array = given[name] if name in given else self.parameters.get(name, self.weights.get(name))
        if array is None and kind != "state":
            raise KeyError(f"input {name!r} is missing")
        array = np.zeros(shape) if array is None else np.asarray(array)
        array = array.view("bfloat16") if array.dtype.kind == "V" else array
        if array.shape != shape:
            raise ValueError(f"input {name!r} must have shape {shape}, got {array.shape}")
        wide = dtype.endswith("int64") and array.size
        if wide and not -(2**31) <= array.min() <= array.max() < 2**31:
            raise ValueError(f"input {name!r} does not fit the device's 32-bit integers")
        return array.astype(dtype)

    def tensor(self, name, given):
        kind, _, _, placement = ARGUMENTS[name]
        if name in self.state:
            return self.state[name][1]
        if name in self.kept and name not in given:
            return self.kept[name]
        tensor = self.upload(name, self.array(name, given), placement)
        if kind == "parameter":
            self.kept[name], self.prepared = tensor, None
        return tensor

    def check(self, given):
        """Refuses an index out of range or a divisor of zero, before anything has changed."""
        arrays = {
            name: self.result(*self.state[name]) if name in self.state else self.array(name, given)
            for name in arguments_read(STEPS)
        }
        if failed := first_failure(computed_steps(STEPS, arrays.__getitem__), CHECKS):
            raise ValueError(failed.message)
        self.parameters |= {n: a for n, a in arrays.items() if ARGUMENTS[n][0] == "parameter"}

    def result(self, index, tensor):
        _, _, shape, dtype, _, bits = RESULTS[index]
        array = np.zeros(shape) if tensor is None else self.download(index, tensor)
        array = array.astype(f"u{np.dtype(dtype).itemsize}" if bits else dtype)
        return array.view(dtype).reshape(shape)

    def upload(self, name, array, placement):
        return upload(self.device, array, *placement)

    def download(self, index, tensor):
        return download(tensor)

    def __call__(self, given):
        self.check(given)
        inputs = [self.tensor(name, given) for name in ARGUMENTS if ARGUMENTS[name][-1]]
        if self.prepared is None:
            self.prepared = {
                name: PROGRAMS[name](self.device, [inputs[slot] for slot in slots], {})
                for name, slots in CACHED_FROM.items()
            }
        outputs, results, state = PROGRAMS[ENTRY](self.device, inputs, self.prepared), {}, {}
        for index, (name, kind, _, _, slot, _) in enumerate(RESULTS):
            tensor = None if slot is None else outputs[slot]
            if kind == "state":
                state[name] = index, tensor
                continue
            array = self.result(index, tensor)
            if kind == "output":
                results[name] = array
            elif kind == "print":
                print(name.replace("{}", str(array), 1))
            elif not array.all():
                raise AssertionError(name)
        self.state.update(state)
        return results
'''

_ON_MESH = '''

class MeshModel(Model):
    """Gives each chip its part of an argument, and puts the parts of a result together."""

    def upload(self, name, array, placement):
        if name not in ARGUMENT_PARTS:
            return upload(self.device, array, *placement)
        return upload(self.device, [array[part] for part in ARGUMENT_PARTS[name]], *placement)

    def download(self, index, tensor):
        if index not in RESULT_PARTS:
            return download(tensor)
        (_, kind, shape, *_), arrays = RESULTS[index], download_parts(tensor)
        whole = np.ones(shape, arrays[0].dtype)
        parts = RESULT_PARTS[index]
        for part, array in reversed(list(zip(parts, arrays * len(parts)))):
            held = whole[(*part, ...)]
            array = array.reshape(held.shape)
            held[...] = np.logical_and(held, array) if kind == "assert" else array
        return whole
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
        for name, (_, shape, dtype, _) in ARGUMENTS.items()
        if name in header
    }}


if __name__ == "__main__":
    weights = read_weights(__file__ + ".safetensors") if WEIGHTS_ID else {{}}
    {fabric}device = ttnn.open_{device}({which}, l1_small_size=L1_SMALL_SIZE)
    try:
        require_chip(device, *CHIP)
        np.savez(sys.argv[2], **{model}(device, weights)(dict(np.load(sys.argv[1]))))
    finally:
        ttnn.close_{device}(device)
'''


def _described(port: Port) -> str:
    return f"{port.kind!r}, {port.shape!r}, {port.dtype.numpy.name!r}"


def _parts(module: Module) -> list[str]:
    def parts(port: Port) -> str:
        boxes = regions(port.shape, port.cuts, module.mesh)
        spelled = ("".join(f"{part.start}:{part.stop}," for part in box) or "()" for box in boxes)
        return f"[{', '.join(f'np.s_[{box}]' for box in spelled)}]"

    return [
        "# each chip's part of the arrays that are not simply copied",
        "ARGUMENT_PARTS = {",
        *(f"    {port.name!a}: {parts(port)}," for port in module.entry.arguments if port.cuts),
        "}",
        "RESULT_PARTS = {",
        *(
            f"    {index}: {parts(port)},"
            for index, port in enumerate(module.entry.results)
            if port.cuts or port.kind == "assert"
        ),
        "}",
    ]


def _driver(module: Module) -> str:
    if module.mesh == ONE_CHIP:
        return _DRIVER + _MAIN.format(
            fabric="", device="device", which="device_id=0", model="Model"
        )
    fabric = (
        "ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)\n    " if communicates(module) else ""
    )
    shape = f"ttnn.MeshShape{module.mesh}"
    main = _MAIN.format(fabric=fabric, device="mesh_device", which=shape, model="MeshModel")
    return "\n".join([*_parts(module), _DRIVER + _ON_MESH + main])


def write_script(module: Module) -> str:
    program = module.entry
    read = host_checks.arguments_read(program.steps)
    lines = [
        "",
        "",
        "# kind, shape, type, and how the program takes it, if it does",
        "ARGUMENTS = {",
    ]
    for port in program.arguments:
        if port.slot is not None or port.name in read:
            spec = program.spec_of(port)
            held = spec and f"({list(spec.shape)}, {placement(spec)})"
            lines.append(f"    {port.name!a}: ({_described(port)}, {held}),")
    lines += [
        "}",
        "STEPS = [",
        *(f"    {step!a}," for step in program.steps),
        "]",
        "CHECKS = [",
        *(f"    {check._replace(location=tuple(check.location))!a}," for check in program.checks),
        "]",
        "# name, kind, shape, type, place among the outputs, held as bits",
        "RESULTS = [",
    ]
    lines += [
        f"    ({p.name!a}, {_described(p)}, {p.slot!r}, {p.bits!r})," for p in program.results
    ]
    slots = {tensor: slot for slot, tensor in enumerate(program.inputs)}
    needed = {
        callee.name: [slots[t] for t in call.inputs]
        for call, callee in module.cached_calls(program)
    }
    lines += [
        "]",
        f"ENTRY = {program.name!a}",
        f"CACHED_FROM = {needed!a}",
        f"WEIGHTS_ID = {module.weights_id!r}",
        f"CHIP = {module.chip!r}",
        f"L1_SMALL_SIZE = {L1_SMALL_SIZE}",
        "",
    ]
    support = Path(__file__).with_name("worker").joinpath("support.py").read_text()
    checks, calls = Path(host_checks.__file__).read_text(), Source(module).text.strip()
    return f"{_HEADER}{support}\n\n{checks}\n\n{calls}\n" + "\n".join(lines) + _driver(module)
