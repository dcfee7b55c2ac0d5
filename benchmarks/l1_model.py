"""Holds the planner's L1 model against TT-NN: `python benchmarks/l1_model.py MODEL.ttnn ...`.

Set TTWEAVE_TTNN_PYTHON. Each distinct call that touches L1 is captured by itself on the mock
device. Its peak of circular buffers and allocations must not exceed what the planner set aside.
Exits 1 if one does.
"""

import sys
from dataclasses import replace
from pathlib import Path

from ttweave.binary.modules import decode_module
from ttweave.device_ir import ops
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.program import HOST, L1, Module, Program, Spec, Tensor
from ttweave.runtime.mock import Checker


def captured_peak(trace):
    """The most that one core holds at once, and the most in circular buffers."""
    sizes, held, circular, peak, most_circular = {}, 0, 0, 0, 0
    for kind, params, connections in trace:
        if kind == "circular_buffer_allocate" and not int(params["globally_allocated"]):
            circular += int(params["size"])
        elif kind == "circular_buffer_deallocate_all":
            circular = 0
        elif kind == "buffer_allocate" and params["type"] == "L1":
            held += sizes.setdefault(connections[0], int(params["max_size_per_bank"]))
        elif kind == "buffer_deallocate" and connections:
            held -= sizes.pop(connections[0], 0)
        peak, most_circular = max(peak, held + circular), max(most_circular, circular)
    return peak, most_circular


def measure(module, step):
    specs = [tensor.spec for tensor in step.inputs]
    if step.op is ops.CONV2D:  # unprepared weights, which the call then prepares itself
        attrs = step.attrs
        kernel = (
            attrs["out_channels"],
            attrs["in_channels"] // attrs["groups"],
            *attrs["kernel_size"],
        )
        shapes = [kernel, *(spec.shape for spec in specs[2:])]
        specs[1:] = [Spec(shape, specs[0].storage, False, HOST) for shape in shapes]
    alone = replace(step, inputs=[Tensor(spec) for spec in specs])
    program = Program("main", alone.inputs, alone.outputs, [alone], is_entry=True)
    single = Module(module.system, {program.name: program}, module.mesh)
    return captured_peak(Checker(single, build_kernels=False, checked=False).capture(program))


def main(paths):
    seen, ratios, exceeded = set(), [], 0
    for path in paths:
        module = decode_module(Path(path).read_bytes(), path)
        chip = Chip.of(module.system)
        for step in module.entry.work:
            specs = step.specs
            if step.likeness in seen or all(spec.memory != L1 for spec in specs):
                continue
            seen.add(step.likeness)
            results = sum(chip.share(t.spec) for t in step.outputs if t.spec.memory == L1)
            scratch = step.op.scratch(step, chip)
            planned, (peak, circular) = sum(scratch) + results, measure(module, step)
            ratios.append(peak / planned)
            if peak > planned:
                exceeded += 1
                shapes = [(spec.shape, spec.storage, spec.tiled) for spec in specs]
                print(f"{step.op} {shapes}: {peak} bytes ({circular} circular); planned {scratch}")
    median = sorted(ratios)[len(ratios) // 2]
    print(f"{len(ratios)} calls, {exceeded} exceed the model; the median uses {median:.0%} of it")
    return bool(exceeded)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
