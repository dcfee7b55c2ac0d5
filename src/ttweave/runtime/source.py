"""A module's programs as Python functions over `ttnn`."""

from ttweave.canonical_ir.mesh import ONE_CHIP
from ttweave.device_ir import ops
from ttweave.device_ir.program import Instruction, Module, Program, Tensor
from ttweave.runtime import mesh
from ttweave.runtime.calls import CALLS, Call, Calls

TRANSFERS = '''\
import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
import ttnn

NUMPY_TYPES = {ttnn.int32: np.int32, ttnn.uint32: np.uint32, ttnn.uint16: np.uint16}


def upload(device, array, shape, dtype, layout, memory):
    """An array as a TT-NN tensor; without a memory config it stays on the host."""
    array = np.array(array, NUMPY_TYPES.get(dtype, np.float32), order="C").reshape(shape)
    tensor = ttnn.Tensor(tensor=array, data_type=dtype, layout=layout)
    return tensor if memory is None else ttnn.to_device(tensor, device, memory_config=memory)


def download(tensor):
    """On a mesh, the first chip's array."""
    tensor = ttnn.get_device_tensors(tensor)[0].cpu().to(ttnn.ROW_MAJOR_LAYOUT)
    if tensor.dtype == ttnn.bfloat16:
        tensor = ttnn.to_dtype(tensor, ttnn.float32)
    return np.array(tensor.to_numpy())


def from_hex(digits, dtype):
    return np.frombuffer(bytes.fromhex(digits), dtype)
'''


class Source:
    """Defines `prepare(device, inputs)` and `forward(device, inputs, prepared)`.

    `origins` gives the instruction behind a line of `text`, by its number. With `observed`, each
    call is followed by `observe(line, *results)`.
    """

    def __init__(self, module: Module, *, observed: bool = False, calls: Calls = CALLS) -> None:
        self._observed, self._calls = observed, calls
        self._shared: dict[str, str] = {}
        body: list[tuple[str, Instruction | None]] = []
        if module.cached:
            body += self._function("prepare(device, inputs)", module.cached)
        body += self._function("forward(device, inputs, prepared)", module.main)
        transfers = TRANSFERS + mesh.TRANSFERS * (module.mesh != ONE_CHIP)
        head = [*transfers.splitlines(), "", ""]
        head += [f"{name} = {text}" for text, name in self._shared.items()]
        self.origins = {n: i for n, (_, i) in enumerate(body, len(head) + 1) if i}
        lines = [
            line.replace("observe(#", f"observe({n - 1}", 1)
            if line.startswith("    observe(")
            else line
            for n, (line, _) in enumerate(body, len(head) + 1)
        ]
        self.text = "\n".join([*head, *lines, ""])

    def _share(self, stem: str, text: str) -> str:
        return self._shared.setdefault(text, f"{stem.upper()}_{len(self._shared)}")

    def _function(self, header: str, program: Program) -> list[tuple[str, Instruction | None]]:
        names: dict[Tensor, str] = {t: f"inputs[{i}]" for i, t in enumerate(program.inputs)}
        lines: list[tuple[str, Instruction | None]] = [
            ("", None),
            ("", None),
            (f"def {header}:", None),
        ]
        for instruction in program.instructions:
            outputs = instruction.outputs
            if instruction.op is ops.LOAD_CACHED:
                names |= {tensor: f"prepared[{i}]" for i, tensor in enumerate(outputs)}
                continue
            inputs = [names[tensor] for tensor in instruction.inputs]
            text = self._calls[instruction.op](Call(instruction, inputs, self._share))
            names |= {tensor: f"t{len(names) + i}" for i, tensor in enumerate(outputs)}
            results = ", ".join(names[tensor] for tensor in outputs)
            if outputs:
                origin = ascii(str(instruction.location))[1:-1]
                text = f"{results} = {text}" + (f"  # {origin}" if origin else "")
            lines.append((f"    {text}", instruction))
            if instruction.op is ops.DEALLOCATE:  # a view's buffer goes with its last reference
                lines.append((f"    del {inputs[0]}", None))
            if outputs and self._observed:
                lines.append((f"    observe(#, {results})", instruction))
        returned = ", ".join(names[tensor] for tensor in program.outputs)
        return [*lines, (f"    return [{returned}]", None)]
