"""Times a steady call through the TT-NN worker beside the same calls written by hand.

Set TTWEAVE_TTNN_PYTHON. Both run on the mock device, which takes no time to compute, so the
executor's share is as large there as it can be. The two take turns, in short rounds.
"""

import os
import statistics
import subprocess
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
from ttweave.runtime.process import ttnn_python
from ttweave.runtime.variables import MOCK_CLUSTER, NO_INSPECTOR, SIMULATOR

CASES = [(1, 32, 32), (24, 128, 256), (100, 32, 256), (1, 4096, 1024)]  # layers, rows, columns
ROUNDS, CALLS = 15, 20

BY_HAND = """
import os, sys, time
answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
import ml_dtypes, numpy as np, ttnn

layers, rows, columns, calls = map(int, sys.argv[1:])
device = ttnn.open_device(device_id=0, l1_small_size=1 << 15)
compute = ttnn.WormholeComputeKernelConfig(
    math_fidelity=ttnn.MathFidelity.HiFi4, math_approx_mode=False, fp32_dest_acc_en=True
)

def upload(array):
    array = array.astype(np.float32)
    return ttnn.Tensor(tensor=array, data_type=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT).to(device)

def call(array):
    x = upload(array)
    for weight in weights:
        normal = ttnn.layer_norm(x, epsilon=1e-5)
        product = ttnn.matmul(normal, weight, compute_kernel_config=compute)
        ttnn.deallocate(normal)
        total = ttnn.add(x, product)
        ttnn.deallocate(product)
        ttnn.deallocate(x)
        x = total
    result = ttnn.to_dtype(x.cpu().to(ttnn.ROW_MAJOR_LAYOUT), ttnn.float32).to_numpy()
    return result.astype(ml_dtypes.bfloat16)

weights = [upload(np.ones((columns, columns))) for _ in range(layers)]
image = np.ones((rows, columns), ml_dtypes.bfloat16)
for _ in sys.stdin:
    for _ in range(calls):
        start = time.perf_counter()
        call(image)
        print(time.perf_counter() - start, end=" ", file=answers)
    print(file=answers)
ttnn.close_device(device)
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
    command = [ttnn_python(), "-c", BY_HAND, *map(str, (*case, CALLS))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    hand, ours = [], []
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as peer:
        for _ in range(ROUNDS):
            print(file=peer.stdin, flush=True)
            hand += map(float, peer.stdout.readline().split())
            ours += [seconds(model.run, image) for _ in range(CALLS)]
    crossing = np.ones((2, *image.shape), np.float32)  # the input and the result
    copies = [seconds(np.copy, crossing) for _ in range(CALLS)]
    return (statistics.median(times) * 1e3 for times in (hand, ours, copies))


with tempfile.TemporaryDirectory() as folder:
    cluster = Path(folder, "cluster.yaml")
    cluster.write_text(cluster_description("Blackhole", (1, 1)))
    os.environ.pop(SIMULATOR, None)
    os.environ |= {MOCK_CLUSTER: str(cluster), "TT_LOGGER_LEVEL": "fatal", **NO_INSPECTOR}
    print("| Ops | Input | By hand (ms) | Worker (ms) | More (ms) | One copy (ms) |")
    print("| --- " * 6 + "|")
    for layers, rows, columns in CASES:
        hand, ours, copy = measure((layers, rows, columns), folder)
        times = " | ".join(f"{figure:.3f}" for figure in (hand, ours, ours - hand, copy))
        print(f"| {3 * layers} | {rows}x{columns} | {times} |", flush=True)
