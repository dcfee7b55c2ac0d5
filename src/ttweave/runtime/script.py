"""`--emit python`: a stand-alone script that needs `ttnn` and not ttweave."""

from pathlib import Path

from ttweave.canonical_ir.mesh import ONE_CHIP, regions
from ttweave.device_ir.collectives import communicates
from ttweave.device_ir.program import L1_SMALL_SIZE, Module, Port
from ttweave.runtime.source import Source, chip_of, placement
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
        self.kept = {}

    def tensor(self, name, kind, shape, dtype, placement, given):
        if kind == "state" and name in self.state:
            return self.state[name]
        if name in self.kept and name not in given:
            return self.kept[name]
        array = given[name] if name in given else self.weights.get(name)
        if array is None and kind != "state":
            raise KeyError(f"input {name!r} is missing")
        array = np.zeros(shape) if array is None else np.asarray(array)
        array = array.view("bfloat16") if array.dtype.kind == "V" else array
        if array.shape != shape:
            raise ValueError(f"input {name!r} must have shape {shape}, got {array.shape}")
        if dtype.endswith("int64") and not -(2**31) <= array.min() <= array.max() < 2**31:
            raise ValueError(f"input {name!r} does not fit the device's 32-bit integers")
        tensor = self.upload(name, array.astype(dtype), placement)
        if kind == "parameter":
            self.kept[name], self.prepared = tensor, None
        return tensor

    def upload(self, name, array, placement):
        return upload(self.device, array, *placement)

    def download(self, index, tensor):
        return download(tensor)

    def __call__(self, given):
        inputs = [self.tensor(*argument, given) for argument in ARGUMENTS]
        if self.prepared is None and PREPARED_FROM is not None:
            self.prepared = prepare(self.device, [inputs[slot] for slot in PREPARED_FROM])
        outputs, results, state = forward(self.device, inputs, self.prepared), {}, {}
        for index, (name, kind, shape, dtype, slot, bits) in enumerate(RESULTS):
            if kind == "state":
                state[name] = None if slot is None else outputs[slot]
                continue
            array = np.zeros(shape) if slot is None else self.download(index, outputs[slot])
            array = array.astype(f"u{np.dtype(dtype).itemsize}" if bits else dtype)
            array = array.view(dtype).reshape(shape)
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
        for name, _, shape, dtype, _ in ARGUMENTS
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
    return f"{port.name!a}, {port.kind!r}, {port.shape!r}, {port.dtype.numpy.name!r}"


def _parts(module: Module) -> list[str]:
    def parts(port: Port) -> str:
        boxes = regions(port.shape, port.cuts, module.mesh)
        spelled = ("".join(f"{part.start}:{part.stop}," for part in box) or "()" for box in boxes)
        return f"[{', '.join(f'np.s_[{box}]' for box in spelled)}]"

    return [
        "# each chip's part of the arrays that are not simply copied",
        "ARGUMENT_PARTS = {",
        *(f"    {port.name!a}: {parts(port)}," for port in module.arguments if port.cuts),
        "}",
        "RESULT_PARTS = {",
        *(
            f"    {index}: {parts(port)},"
            for index, port in enumerate(module.results)
            if port.cuts or port.kind == "assert"
        ),
        "}",
    ]


def _driver(module: Module) -> str:
    if module.mesh == ONE_CHIP:
        return _DRIVER + _MAIN.format(
            fabric="", device="device", which="device_id=0", model="Model"
        )
    fabric = "ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)\n    " * communicates(module)
    shape = f"ttnn.MeshShape{module.mesh}"
    main = _MAIN.format(fabric=fabric, device="mesh_device", which=shape, model="MeshModel")
    return "\n".join([*_parts(module), _DRIVER + _ON_MESH + main])


def write_script(module: Module) -> str:
    inputs = module.main.inputs
    lines = ["", "", "# name, kind, shape, type, and how the program takes it", "ARGUMENTS = ["]
    for port in module.arguments:
        if port.slot is not None:
            spec = inputs[port.slot].spec
            lines.append(f"    ({_described(port)}, ({list(spec.shape)}, {placement(spec)})),")
    lines += [
        "]",
        "# name, kind, shape, type, place among the outputs, held as bits",
        "RESULTS = [",
    ]
    lines += [f"    ({_described(port)}, {port.slot!r}, {port.bits!r})," for port in module.results]
    slots = {tensor: slot for slot, tensor in enumerate(inputs)}
    needed = [slots[t] for t in module.main.instructions[0].inputs] if module.cached else None
    lines += [
        "]",
        f"PREPARED_FROM = {needed}",
        f"WEIGHTS_ID = {module.weights_id!r}",
        f"CHIP = {chip_of(module)!r}",
        f"L1_SMALL_SIZE = {L1_SMALL_SIZE}",
        "",
    ]
    support = Path(__file__).with_name("worker").joinpath("support.py").read_text()
    calls = Source(module).text.strip()
    return f"{_HEADER}{support}\n\n{calls}\n" + "\n".join(lines) + _driver(module)
