"""Times a steady call through the TT-NN worker beside the same calls written by hand.

Set TTWEAVE_TTNN_PYTHON. Both run on the mock device, which takes no time to compute, so the
executor's share is as large there as it can be. The calls by hand run inside the worker and
time themselves, so that both use one process and one device. The two take turns, in short rounds.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from ttweave.canonical_ir import Graph
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, tensor_type
from ttweave.compiler import compile_graph
from ttweave.options import Options
from ttweave.runtime.clusters import cluster_description
from ttweave.runtime.mesh import Chips
from ttweave.runtime.process import Handle, Worker
from ttweave.runtime.variables import MOCK_CLUSTER, SIMULATOR

CASES = [(1, 32, 32), (24, 128, 256), (100, 32, 256), (1, 2048, 512)]  # layers, rows, columns
ROUNDS, CALLS = 15, 20

BY_HAND = """
import time, ml_dtypes

layers, rows, columns, calls = {}
DRAM = ttnn.DRAM_MEMORY_CONFIG
compute = ttnn.WormholeComputeKernelConfig(
    math_fidelity=ttnn.MathFidelity.HiFi4, math_approx_mode=False, fp32_dest_acc_en=True
)

def upload(device, array):
    array = array.astype(np.float32)
    tensor = ttnn.Tensor(tensor=array, data_type=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT)
    return ttnn.to_device(tensor, device, memory_config=DRAM)

def call(device, array):
    x = upload(device, array)
    for weight in weights:
        normal = ttnn.layer_norm(x, epsilon=1e-5, memory_config=DRAM)
        product = ttnn.matmul(
            normal, weight, dtype=ttnn.bfloat16, compute_kernel_config=compute, memory_config=DRAM
        )
        ttnn.deallocate(normal, False)
        total = ttnn.add(x, product, dtype=ttnn.bfloat16, memory_config=DRAM)
        ttnn.deallocate(product, False)
        ttnn.deallocate(x, False)
        x = total
    result = ttnn.to_dtype(x.cpu().to(ttnn.ROW_MAJOR_LAYOUT), ttnn.float32).to_numpy()
    return result.astype(ml_dtypes.bfloat16)

def timed(device, inputs, cached):
    if not weights:
        weights.extend(upload(device, np.ones((columns, columns))) for _ in range(layers))
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        call(device, image)
        times.append(time.perf_counter() - start)
    with open({!r}, "a") as file:
        print(*times, file=file)
    return []

weights, image = [], np.ones((rows, columns), ml_dtypes.bfloat16)
PROGRAMS = {{"by hand": timed}}
"""


def loaded(layers, rows, columns):
    graph = Graph()
    x = graph.argument("x", tensor_type((rows, columns), BF16))
    for layer in range(layers):
        weight = graph.weight(f"w{layer}", np.full((columns, columns), layer + 2, BF16.numpy))
        x = x + tt.matmul(tt.layer_norm(x, None, None, 1e-5), weight)
    graph.output(x)
    return compile_graph(graph, Options(opt_level=1)).load("ttnn")


def seconds(function, argument):
    start = time.perf_counter()
    function(argument)
    return time.perf_counter() - start


def measure(case, folder):
    """The median milliseconds by hand, through the worker, and of one copy of the arrays."""
    model, image = loaded(*case), np.ones(case[1:], BF16.numpy)
    worker, log, ours = Worker.shared(None, Chips()), Path(folder, str(case)), []
    peer, nothing = Handle(worker), Handle(worker)
    worker.finish("define", peer.number, BY_HAND.format((*case, CALLS), str(log)))
    worker.finish("hold", nothing.number, [])
    for _ in range(ROUNDS):
        worker.finish("hold", (fresh := Handle(worker)).number, [])
        worker.finish(
            "call", peer.number, "by hand", nothing.number, [], fresh.number, {}, [], None
        )
        ours += [seconds(model.run, image) for _ in range(CALLS)]
    hand = list(map(float, log.read_text().split()))
    crossing = np.stack([image, image])  # the input and the result
    copies = [seconds(np.copy, crossing) for _ in range(CALLS)]
    return (statistics.median(times) * 1e3 for times in (hand, ours, copies))


with tempfile.TemporaryDirectory() as folder:
    cluster = Path(folder, "cluster.yaml")
    cluster.write_text(cluster_description("Blackhole", (1, 1)))
    os.environ.pop(SIMULATOR, None)
    os.environ |= {MOCK_CLUSTER: str(cluster)}
    print("| Ops | Input | By hand (ms) | Worker (ms) | More (ms) | One copy (ms) |")
    print("| --- " * 6 + "|")
    for layers, rows, columns in CASES:
        hand, ours, copy = measure((layers, rows, columns), folder)
        times = " | ".join(f"{figure:.3f}" for figure in (hand, ours, ours - hand, copy))
        print(f"| {3 * layers} | {rows}x{columns} | {times} |", flush=True)
