"""Times the TT-NN executor beside the same calls written by hand.

Run it with a Python that has `ttnn`, and TT_METAL_MOCK_CLUSTER_DESC_PATH set. The mock device takes
no time to compute, so the executor's share is as large there as it can be.
"""

import statistics
import time

import ml_dtypes
import numpy as np

from ttweave.canonical_ir import Graph
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, tensor_type
from ttweave.compiler import compile_graph
from ttweave.options import Options
from ttweave.runtime.device import open_ttnn

LAYERS, SHAPE = 24, (128, 256)
rng = np.random.default_rng(0)
weights = rng.standard_normal((LAYERS, SHAPE[1], SHAPE[1])).astype(ml_dtypes.bfloat16)
image = rng.standard_normal(SHAPE).astype(ml_dtypes.bfloat16)

graph = Graph()
x = graph.argument("x", tensor_type(SHAPE, BF16))
for layer, weight in enumerate(weights):
    x = x + tt.matmul(tt.layer_norm(x, None, None, 1e-5), graph.weight(f"w{layer}", weight))
graph.output(x)
model = compile_graph(graph, Options(opt_level=1)).load("ttnn")

ttnn, device = open_ttnn()
compute = ttnn.WormholeComputeKernelConfig(
    math_fidelity=ttnn.MathFidelity.HiFi4, math_approx_mode=False, fp32_dest_acc_en=True
)


def upload(array):
    return ttnn.Tensor(
        tensor=array.astype(np.float32), data_type=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT
    ).to(device)


kept = [upload(weight) for weight in weights]


def by_hand(array):
    x = upload(array)
    for weight in kept:
        normal = ttnn.layer_norm(x, epsilon=1e-5)
        product = ttnn.matmul(normal, weight, compute_kernel_config=compute)
        ttnn.deallocate(normal)
        total = ttnn.add(x, product)
        ttnn.deallocate(product)
        ttnn.deallocate(x)
        x = total
    return np.array(ttnn.to_dtype(x.cpu().to(ttnn.ROW_MAJOR_LAYOUT), ttnn.float32).to_numpy())


seconds = {by_hand: [], model.run: []}
for _ in range(300):
    for function, times in seconds.items():
        start = time.perf_counter()
        function(image)
        times.append(time.perf_counter() - start)
hand, ours = map(statistics.median, seconds.values())
print(f"by hand {hand * 1e3:.2f} ms, the executor {ours * 1e3:.2f} ms: {ours / hand - 1:+.0%}")
