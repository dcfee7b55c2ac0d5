"""The compiler, as one list of passes. Each says what holds after it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ttweave import optimize
from ttweave.canonical_ir.mesh import ONE_CHIP
from ttweave.lowering import (
    checks,
    legalize,
    lost_nans,
    mesh,
    overflow,
    planning,
    programs,
    regions,
    selection,
    signature,
)
from ttweave.lowering.compilation import Compilation
from ttweave.lowering.legalize import decisive, fragile, heads, rankings
from ttweave.optimize import batch, constants, driver, extensions, ordering, precision


def _always(_: Compilation) -> bool:
    return True


def _optimising(c: Compilation) -> bool:
    return c.options.opt_level >= 1


def _planning(c: Compilation) -> bool:
    return c.options.opt_level >= 2


def _narrowing(c: Compilation) -> bool:
    return c.options.narrows


class Pass(NamedTuple):
    """`run` changes the compilation's graph or module, if the pass `applies`."""

    name: str
    ensures: str
    run: Callable[[Compilation], object]
    applies: Callable[[Compilation], bool] = _always


OPTIMISATION = [
    Pass(
        "split-batch",
        "Each chip of the mesh works on its own part of the batch.",
        lambda c: c.use(batch.on_mesh(c.graph, c.options.mesh)),
        lambda c: c.options.mesh is not None,
    ),
    Pass(
        "extend-first",
        "Other packages' rewrites have had the chance to prepare for our fusions.",
        lambda c: extensions.apply_extensions(c.graph),
        _optimising,
    ),
    Pass(
        "inline-small-weights",
        "Single numbers and short lists of integers are constants, which rules can read.",
        lambda c: constants.inline_small_weights(c.graph),
        _optimising,
    ),
    Pass(
        "recognise",
        "Each activation, softmax, norm or larger layer is one op, however it was spelled.",
        lambda c: driver.rewrite(c.graph, optimize.RECOGNISE),
        _optimising,
    ),
    Pass(
        "arrange",
        "Transposes have cancelled where they can, and scales and shifts are folded into weights.",
        lambda c: driver.rewrite(c.graph, optimize.ARRANGE),
        _optimising,
    ),
    Pass(
        "order-operands",
        "The operands of a commutative op are in one order, whatever the source's was.",
        lambda c: ordering.order_operands(c.graph),
        _optimising,
    ),
    Pass(
        "drop-unused-weights",
        "Each argument is read by some op, or is passed by the caller.",
        lambda c: constants.drop_unused_weights(c.graph),
        _optimising,
    ),
    Pass(
        "narrow",
        "Activations are bfloat16. Arguments, results and state keep their types.",
        lambda c: c.use(precision.in_bfloat16(c.graph)),
        _narrowing,
    ),
    Pass(
        "arrange-narrowed",
        "The casts that narrowing added have merged, and the fusions that they allow are made.",
        lambda c: driver.rewrite(c.graph, optimize.ARRANGE),
        lambda c: _narrowing(c) and _optimising(c),
    ),
    Pass(
        "extend-last",
        "Other packages' rewrites have had the last word.",
        lambda c: extensions.apply_extensions(c.graph),
        _optimising,
    ),
]
"""From canonical TTIR to canonical TTIR. They change the graph in place."""

LEGALISATION = [
    Pass(
        "place-checks",
        "Each index is known to be in range, checked on the host, or asserted and clamped.",
        checks.place_checks,
    ),
    Pass(
        "guard-nans",
        "The host looks for each NaN of an argument that one of TT-NN's matmuls would lose.",
        lost_nans.guard_nans,
    ),
    Pass(
        "localise",
        "Arguments and results are one chip's parts, and collectives cut between tiles.",
        lambda c: c.use(mesh.local_graph(c.graph)),
        lambda c: c.graph.mesh != ONE_CHIP,
    ),
    Pass(
        "name-results",
        "Each result has a name. A bitcast to half floats is returned as its bits.",
        lambda c: c.results.update(signature.declare_results(c.graph)),
    ),
    Pass(
        "assert-no-overflow",
        "A 64-bit integer that outgrows the device's 32 bits, and is then used, fails the call.",
        lambda c: overflow.assert_no_overflow(c.graph),
    ),
    Pass(
        "find-rankings",
        "Each argmax, top-k and sort is one op that gives positions, and its values are gathered.",
        lambda c: rankings.find_rankings(c.graph),
    ),
    Pass(
        "widen",
        "bfloat16 is computed in float32 wherever the loss of a NaN or of -0.0 would show.",
        lambda c: fragile.keep_special_values(c.graph),
    ),
    Pass(
        "find-heads",
        "Attention in bfloat16 reads its heads from one projection, where it can.",
        lambda c: heads.find_heads(c.graph),
        _optimising,
    ),
    Pass(
        "fuse-kernels",
        "Several ops that one TT-NN kernel does at once are one node.",
        lambda c: legalize.fuse_kernels(c.graph, c.lacking),
        _optimising,
    ),
    Pass(
        "correct-decisions",
        "A float whose last place decides an integer or a boolean is correctly rounded.",
        lambda c: decisive.correct_decisive(c.graph),
    ),
    Pass(
        "legalise",
        "Each node is right as one TT-NN kernel, or as part of a kernel of our own.",
        legalize.legalize,
    ),
    Pass(
        "fuse-regions",
        "Elementwise ops and reductions along rows are in regions, each of which is one node.",
        lambda c: regions.fuse_regions(c.graph),
    ),
]
"""From canonical TTIR to a graph of kernels. The first makes a copy, which the others change."""

EMISSION = [
    Pass(
        "select",
        "The graph is a program of instructions, whose tensors have a shape, a type and a layout.",
        selection.select,
    ),
    Pass(
        "cache-weights",
        "Work on weights and constants alone is in a program of its own, which runs once.",
        lambda c: programs.split_cached(c.module),
    ),
    Pass(
        "shard",
        "Chains of ops that would be faster on shards have them.",
        lambda c: planning.shard(c.module),
        _planning,
    ),
    Pass(
        "place",
        "Activations are in L1 as far as they fit, and in DRAM otherwise.",
        lambda c: planning.place(c.module),
        _planning,
    ),
    Pass(
        "configure",
        "Each op has the blocks and settings for the places of its tensors.",
        lambda c: planning.configure(c.module),
        _planning,
    ),
    Pass(
        "restore-shapes",
        "Each result has its declared shape, even if TT-NN computed it in slices.",
        lambda c: programs.restore_shapes(c.module),
    ),
    Pass(
        "deallocate",
        "Each tensor is freed after its last use.",
        lambda c: programs.add_deallocations(c.module),
    ),
    Pass(
        "check-legal",
        "Each instruction meets the demands of its op.",
        lambda c: programs.check_legal(c.module),
    ),
]
"""From a graph of kernels to a module of TT-NN programs."""

PASSES = [*OPTIMISATION, *LEGALISATION, *EMISSION]

type Observer = Callable[[Pass, Compilation], None]


def run_passes(passes: Iterable[Pass], c: Compilation, after: Observer | None = None) -> None:
    for each in passes:
        if each.applies(c):
            each.run(c)
            if after:
                after(each, c)
