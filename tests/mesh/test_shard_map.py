"""`shard_map` and StableHLO's collectives, against JAX on as many CPU devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from mesh.meshes import assert_reads_back, both_spellings, jax_mesh, own_shapes, spelled, traffic
from support import assert_agrees, assert_like_jax, sample

import ttweave


def collectives(x, axis):
    count = lax.axis_size(axis)
    results = [
        lax.all_gather(x, axis),
        *(lax.all_gather(x, axis, axis=dim, tiled=True) for dim in (0, 1)),
        *(lax.all_to_all(x, axis, a, b, tiled=True) for a, b in ((0, 1), (1, 0), (1, 1))),
        lax.ppermute(x, axis, [(i, (i + 1) % count) for i in range(count)]),
        lax.ppermute(x, axis, [(count - 1, 0)]),
        lax.axis_index(axis),
        lax.dynamic_slice_in_dim(x, lax.axis_index(axis), 1),
        lax.pmax(x, axis),
        lax.pmin(x, axis),
    ]
    if x.dtype != bool:
        results += [lax.psum(x, axis), lax.psum(x[0, 0], axis)]
        results += [lax.psum_scatter(x, axis, scatter_dimension=d, tiled=True) for d in (0, 1)]
    return [result[None] for result in results]


def mapped(body, mesh, in_specs, out_specs):
    return jax.shard_map(body, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)


def whole_numbers(shape, dtype):
    """Floats hold small integers, so that no order of summing rounds."""
    return (sample(shape, np.int8) // 8).astype(dtype)


@both_spellings
@pytest.mark.parametrize(
    ("sizes", "axis"),
    [
        ({"a": 2}, "a"),
        ({"a": 2, "b": 4}, "a"),
        ({"a": 2, "b": 4}, "b"),
        ({"a": 2, "b": 2}, ("b", "a")),
        ({"a": 2, "b": 2, "c": 2}, "b"),
        ({"a": 2, "b": 2, "c": 2}, ("a", "c")),
    ],
)
def test_each_collective_on_each_grouping(partitioner, sizes, axis):
    mesh, every = jax_mesh(**sizes), P(tuple(sizes))
    x = sample((4 * mesh.size, 8), np.int32)
    with spelled(partitioner):
        executable = assert_like_jax(mapped(lambda x: collectives(x, axis), mesh, every, every), x)
    assert np.prod(executable.module.mesh) == mesh.size
    assert_reads_back(executable, x)


@pytest.mark.parametrize("shape", [(4, 6), (128, 64)])
@pytest.mark.parametrize(
    "dtype", [np.float32, jnp.bfloat16, np.float16, np.int8, np.uint16, np.uint32, np.bool_]
)
def test_each_element_type(dtype, shape):
    x = (whole_numbers if jnp.issubdtype(dtype, jnp.floating) else sample)(shape, dtype)
    function = mapped(lambda x: collectives(x, "a"), jax_mesh(a=2), P("a"), P("a"))
    assert_like_jax(function, x, tolerance=0)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (jnp.bfloat16, {"all_reduce": 1, "reduce_scatter": 1}),
        (np.float32, {"all_gather": 1}),
        (np.int32, {"all_gather": 1}),
    ],
)
def test_only_bfloat16_is_summed_by_ttnn(dtype, expected):
    def body(x):
        return lax.psum(x, "a"), lax.psum_scatter(x, "a", tiled=True)

    function = mapped(body, jax_mesh(a=2), P("a"), (P(), P("a")))
    executable = assert_like_jax(function, sample((128, 64), dtype), tolerance=0)
    assert traffic(executable) == expected


def test_a_sum_of_int64_that_outgrows_the_device_fails_on_any_chip():
    def body(x):
        return lax.psum(x, "b")

    with jax.enable_x64():
        function = mapped(body, jax_mesh(a=2, b=2), P("a", "b"), P("a"))
        executable = assert_like_jax(function, np.arange(4).reshape(2, 2))
    with pytest.raises(ttweave.CompileError, match="exceeds the 32 bits"):
        executable.run(np.array([[1, 2], [2**31 - 1, 1]]))


@both_spellings
@pytest.mark.parametrize(
    "spec", [P("a", "b"), P("b", "a"), P(None, ("a", "b")), P(("b", "a")), P("b"), P(None, "a")]
)
def test_the_host_deals_out_arguments_and_joins_results(partitioner, spec):
    mesh, x = jax_mesh(a=2, b=4), sample((8, 16), np.int32)
    with spelled(partitioner):
        executable = assert_like_jax(mapped(lambda x: x[::-1, ::-1] + 1, mesh, spec, spec), x)
    assert own_shapes(executable)["x"] == jax.NamedSharding(mesh, spec).shard_shape(x.shape)
    assert not traffic(executable)


@both_spellings
def test_work_around_and_between_maps(partitioner):
    mesh = jax_mesh(a=2)

    def function(x, w):
        h = mapped(jnp.matmul, mesh, (P(), P(None, "a")), P(None, "a"))(jnp.tanh(x), w)
        y = mapped(lambda h, w: lax.psum(h @ w, "a"), mesh, (P(None, "a"), P("a")), P())(h, w)
        return y + w.sum(), h

    with spelled(partitioner):
        arrays = sample((3, 8), np.float32), sample((8, 8), np.float32, 1)
        executable = assert_like_jax(function, *arrays)
    assert traffic(executable) == {"all_gather": 1}  # the sum; h stays in parts


@both_spellings
def test_nested_and_partly_manual_maps(partitioner):
    mesh = jax_mesh(a=2, b=2)

    def outer(x):
        inner = jax.shard_map(
            lambda y: y[:, ::-1] + lax.psum(y, "b"),
            in_specs=P(None, "b"),
            out_specs=P(None, "b"),
            axis_names={"b"},
        )
        return inner(x[::-1]) * 2

    with spelled(partitioner):
        function = jax.shard_map(
            outer, mesh=mesh, in_specs=P("a"), out_specs=P("a"), axis_names={"a"}
        )
        assert_like_jax(function, sample((4, 8), np.int32))


def test_pmap():
    function = jax.pmap(lambda x: x - lax.pmean(x, "i"), "i", devices=jax.devices()[:2])
    x = sample((2, 3, 5), np.float32)
    assert_agrees(ttweave.compile(function.lower(x)).run(x)[0], function(x))


def column_sums():
    return mapped(lambda x: lax.psum(x, "b"), jax_mesh(a=2, b=2), P("a", "b"), P("a"))


@both_spellings
@pytest.mark.parametrize("form", ["function", "text", "export"])
def test_verify_runs_the_source_on_several_cpus(partitioner, form):
    x = sample((4, 6), np.float32)
    with spelled(partitioner):
        jitted = jax.jit(column_sums())
        source = {
            "function": [jitted, x],
            "text": [jitted.lower(x).as_text()],
            "export": [jax.export.export(jitted)(x)],
        }[form]
        assert ttweave.verify(*source).agrees


@pytest.mark.parametrize("mesh", ["1x4", "4x1", "2x2"])
def test_the_option_rearranges_the_chips(mesh):
    executable = assert_like_jax(column_sums(), sample((4, 6), np.int32), mesh=mesh)
    assert "{}x{}".format(*executable.module.mesh) == mesh


@pytest.mark.parametrize("mesh", ["1x2", "1x1"])
def test_another_count_of_chips_is_refused(mesh):
    with pytest.raises(ttweave.CompileError, match="written for 4 chips"):
        ttweave.compile(column_sums(), sample((4, 6), np.int32), mesh=mesh)


def test_shardings_alone_are_hints():
    sharding = jax.NamedSharding(jax_mesh(a=2), P(None, "a"))
    x = sample((4, 6), np.float32)
    exported = jax.export.export(jax.jit(lambda x: x.sum(1), in_shardings=sharding))(x)
    for option, mesh in ((None, (1, 1)), ("1x2", (1, 2))):
        executable = ttweave.compile(exported, mesh=option)
        assert executable.module.mesh == mesh
        assert_agrees(executable.run(x)[0], x.sum(1))


def one_chips_program(replicas, partitions, *lines):
    body = "\n".join(f"%{i} = {line}" for i, (line, _) in enumerate(lines))
    types = ", ".join(type for _, type in lines)
    return f"""
    module attributes {{
      mhlo.num_replicas = {replicas} : i32, mhlo.num_partitions = {partitions} : i32
    }} {{
      func.func @main(%x: tensor<4xi32>) -> ({types}) {{
        {body}
        return {", ".join(f"%{i}" for i in range(len(lines)))} : {types}
      }}
    }}"""


def op(name, attrs, size=4, combine=None):
    region = f"""({{ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %c = stablehlo.{combine} %a, %b : tensor<i32>
        stablehlo.return %c : tensor<i32> }})""" * bool(combine)
    result = f"tensor<{size}xi32>"
    return f'"stablehlo.{name}"(%x) {region} {{{attrs}}} : (tensor<4xi32>) -> {result}', result


def table(name, rows):
    return f"{name} = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
IDS = [(f"stablehlo.{name}_id : tensor<ui32>", "tensor<ui32>") for name in ("replica", "partition")]


def test_replicas_agree_with_xla():
    pairs = table("replica_groups", [[3, 0], [1, 2]])
    text = one_chips_program(
        4,
        1,
        IDS[0],
        op("all_gather", f"all_gather_dim = 0, {pairs}", 8),
        op("all_reduce", pairs, combine="maximum"),
        op("all_reduce", "replica_groups = dense<> : tensor<0x0xi64>", combine="add"),
        op("reduce_scatter", f"scatter_dimension = 0, {pairs}", 2, "multiply"),
        op("all_to_all", f"split_dimension = 0, concat_dimension = 0, split_count = 2, {pairs}"),
        op("collective_permute", table("source_target_pairs", [[0, 3], [3, 1]])),
    )
    assert ttweave.verify(text, inputs={"arg0": sample((16,), np.int32)}).agrees


def test_replicas_of_partitions_follow_the_specification():
    both, swap = table("replica_groups", [[1, 0]]), table("source_target_pairs", [[0, 1], [1, 0]])
    text = one_chips_program(
        2,
        2,
        *IDS,
        op("all_gather", f"all_gather_dim = 0, {both}", 8),
        op("all_gather", f"all_gather_dim = 0, {both}, {CHANNEL}", 16),
        op("collective_permute", swap),
        op("collective_permute", f"{swap}, {CHANNEL}"),
        op("collective_broadcast", both),
        op("collective_broadcast", f"{table('replica_groups', [[1]])}, {CHANNEL}"),
    )
    x = sample((4, 4), np.int32)
    expected = [
        [0, 0, 1, 1],
        [0, 1, 0, 1],
        x[[2, 0, 3, 1] * 2],
        x[[2, 0, 3, 1] * 4],
        x[[2, 3, 0, 1]],
        x[[1, 0, 3, 2]],
        x[[2, 3, 2, 3]],
        x * [[0], [1], [0], [1]],
    ]
    for actual, wanted in zip(ttweave.compile(text).run(x.ravel()), expected, strict=True):
        np.testing.assert_array_equal(actual, np.ravel(wanted))


def test_groups_that_leave_a_chip_out_are_refused_with_their_place():
    text = one_chips_program(
        4, 1, op("all_reduce", table("replica_groups", [[0, 1]]), combine="add")
    )
    with pytest.raises(ttweave.CompileError, match=r"all_reduce at model:6.*each chip of the 1x4"):
        ttweave.compile(text)
