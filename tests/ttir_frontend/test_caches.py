"""tt-mlir writes its caches in place. Here they are state, and every read sees the write before."""

import numpy as np
import pytest
from ttir_frontend.writing import compile_text, type_of

pytestmark = pytest.mark.parametrize("level", [0, 2])
random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def written(op, cache, operands, level, attrs=""):
    """The cache as the function returns it after one in-place op."""
    types = [type_of(array) for array in (cache, *operands)]
    names = [f"%arg{i}" for i in range(len(types))]
    text = f"""
    func.func @main({", ".join(map(": ".join, zip(names, types, strict=True)))}) -> {types[0]} {{
      "ttir.{op}"({", ".join(names)}) <{{{attrs}}}> : ({", ".join(types)}) -> ()
      return %arg0 : {types[0]}
    }}"""
    exe = compile_text(text, opt_level=level)
    assert 'ttweave.updates = "arg0"' in exe.ttir
    return exe.run(cache, *operands)[0]


def test_a_fill_leaves_the_rest_of_its_tile_alone(level):
    cache, ones = np.full((2, 1, 32, 4), 7, np.float32), np.ones((1, 1, 28, 4), np.float32)
    got = written("fill_cache", cache, [ones], level, "batch_offset = 1 : i32")
    assert (cache == 7).all()
    cache[1, :, :28] = 1
    np.testing.assert_array_equal(got, cache)


@pytest.mark.parametrize("positions", [[2], [4, 0, 1]])
def test_an_update_writes_one_position_for_each_user(positions, level):
    cache, x = floats(3, 2, 5, 4), floats(1, 2, 3, 4)
    got = written("update_cache", cache, [x, np.array(positions)], level, "batch_offset = 0 : i32")
    for user, position in enumerate(np.broadcast_to(positions, 3)):
        cache[user, :, position] = x[0, :, user]
    np.testing.assert_array_equal(got, cache)


def test_a_paged_update_follows_the_page_table_and_skips_idle_users(level):
    cache, x = floats(6, 2, 4, 3), floats(1, 3, 32, 3)
    positions, pages = np.int32([5, -1, 2]), np.int32([[0, 4], [1, 3], [5, 2]])
    got = written("paged_update_cache", cache, [x, positions, pages], level)
    cache[4, :, 1], cache[5, :, 2] = x[0, 0, :2], x[0, 2, :2]
    np.testing.assert_array_equal(got, cache)


def test_a_paged_fill_runs_across_blocks(level):
    cache, x, pages = floats(4, 2, 4, 3), floats(1, 2, 6, 3), np.int32([[0, 2], [3, 1]])
    got = written("paged_fill_cache", cache, [x, pages, np.int32([1])], level)
    cache[3], cache[1, :, :2] = x[0, :, :4], x[0, :, 4:]
    np.testing.assert_array_equal(got, cache)


def test_a_constant_cache_shows_each_runs_own_input(level):
    exe = compile_text(
        """
        func.func @main(%x: <1x1x1x2>) -> (<1x1x2x2>, <1x2x2x2>) {
          %cache = "ttir.zeros"() <{shape = array<i32: 1, 1, 2, 2>}> : () -> <1x1x2x2>
          %before = "ttir.neg"(%cache) : (<1x1x2x2>) -> <1x1x2x2>
          "ttir.fill_cache"(%cache, %x) <{batch_offset = 0 : i32}> : (<1x1x2x2>, <1x1x1x2>) -> ()
          %after = "ttir.repeat"(%cache) <{repeat_dimensions = array<i64: 1, 2, 1, 1>}>
            : (<1x1x2x2>) -> <1x2x2x2>
          return %before, %after : <1x1x2x2>, <1x2x2x2>
        }""",
        opt_level=level,
    )
    for x in (floats(1, 1, 1, 2), floats(1, 1, 1, 2)):
        before, after = exe.run(x)
        assert not before.any()
        np.testing.assert_array_equal(after, [[[x[0, 0, 0], [0, 0]]] * 2])


def test_a_cache_with_a_value_is_kept_between_runs_even_if_a_callee_writes_it(level, tmp_path):
    np.savez(tmp_path / "start.npz", cache=np.zeros((1, 1, 3, 1), np.float32))
    exe = compile_text(
        """
        module { ttcore.device_module { builtin.module @inner {
          func.func private @write(%cache: <1x1x3x1>, %x: <1x1x1x1>, %at: <1xi32>) {
            "ttir.update_cache"(%cache, %x, %at) <{batch_offset = 0 : i32}>
              : (<1x1x3x1>, <1x1x1x1>, <1xi32>) -> ()
            return
          }
          func.func @step(%x: <1x1x1x1>, %at: <1xi32>, %cache: <1x1x3x1> {
              ttcore.argument_type = #ttcore.argument_type<constant>, ttir.name = "cache"}) -> <3> {
            call @write(%cache, %x, %at) : (<1x1x3x1>, <1x1x1x1>, <1xi32>) -> ()
            %0 = "ttir.reshape"(%cache) <{shape = [3 : i32]}> : (<1x1x3x1>) -> <3>
            return %0 : <3>
          }
        } } }""",
        opt_level=level,
        weights=tmp_path / "start.npz",
    )
    one = np.ones((1, 1, 1, 1), np.float32)
    assert exe.run(one, np.int32([2]))[0].tolist() == [0, 0, 1]
    assert exe.run(one * 5, np.int32([0]))[0].tolist() == [5, 0, 1]
