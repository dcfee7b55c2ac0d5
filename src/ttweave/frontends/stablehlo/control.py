"""Calls, loops, branches, tuples and the custom calls that carry no computation."""

from typing import Any

from ttweave.canonical_ir import Value, known
from ttweave.canonical_ir import builder as tt
from ttweave.errors import CompileError
from ttweave.frontends import branches
from ttweave.frontends.stablehlo.converter import CONVERTERS, Site, converts
from ttweave.frontends.stablehlo.pointwise import CHLO

MAX_ITERATIONS = 10_000


@converts("func.call")
def call(
    site: Site,
    *operands: Any,
    callee: str,
    no_inline: Any = None,
    arg_attrs: Any = None,
    res_attrs: Any = None,
) -> Any:
    return site.importer.run(site.importer.reader.function(callee), operands)


@converts("composite")
def composite(
    site: Site,
    *operands: Any,
    name: str,
    decomposition: str,
    composite_attributes: Any = None,
    version: int = 0,
) -> Any:
    """A CHLO op that was wrapped for export is kept whole."""
    if name in CONVERTERS:
        return site.importer.convert(name, site.step, composite_attributes or {}, list(operands))
    return call(site, *operands, callee=decomposition)


@converts(*(f"@.mhlo.{name}" for name in (*CHLO, "topk")))
def exported_chlo(site: Site, *operands: Value, call_target_name: str, **attrs: Any) -> Any:
    name = call_target_name.replace("mhlo", "chlo").replace("topk", "top_k")
    given = dict(attrs.get("mhlo.attributes", {}))
    return site.importer.convert(name, site.step, given, list(operands))


@converts("while")
def while_(site: Site, *carried: Any) -> Any:
    """Unrolled; whatever the results do not need is then dead code."""
    for _ in range(MAX_ITERATIONS + 1):
        if (again := known(site.run(0, *carried)[0])) is None:
            raise CompileError(
                "the loop's condition depends on the data, and a TT-NN program cannot branch; "
                "give the loop a fixed count, or run it in the framework around a compiled body"
            )
        if not again:
            return carried
        carried = tuple(site.run(1, *carried))
    raise CompileError(f"the loop runs more than {MAX_ITERATIONS:,} times, too often to unroll")


def _chosen(site: Site, takes: list[Value]) -> list[Any]:
    """The results of the first branch whose condition holds, or else of the last branch.

    StableHLO's ops neither raise nor write, so a branch need not know its condition."""
    conditions = [known(condition) for condition in takes]
    if all(condition is not None for condition in conditions):
        return site.run([*map(bool, conditions), True].index(True))
    effects = len(site.graph.roots)
    results = site.run(len(takes))
    for branch in reversed(range(len(takes))):
        pairs = zip(site.run(branch), results, strict=True)
        results = [branches.select(takes[branch], a, b) for a, b in pairs]
    if len(site.graph.roots) > effects:
        raise CompileError(
            "a branch on the data has a side effect, which cannot be made conditional"
        )
    return results


@converts("if")
def if_(site: Site, condition: Value) -> Any:
    return _chosen(site, [condition])


@converts("case")
def case(site: Site, index: Value) -> Any:
    return _chosen(site, [tt.equal(index, i) for i in range(len(site.step.regions) - 1)])


@converts("tuple")
def tuple_(_: Site, *members: Any) -> Any:
    return [members]


@converts("get_tuple_element")
def get_tuple_element(_: Site, members: Any, *, index: int) -> Any:
    return [members[index]]


@converts("sdy.sharding_group")
def hint(*_: Any, **_attrs: Any) -> Any:
    return []


@converts("after_all", "create_token")
def token(*_: Any) -> Any:
    return [()]


@converts("optimization_barrier", "sdy.sharding_constraint", "sdy.reshard")
@converts("@.tt.mark_argument", "@.LayoutConstraint", "@.annotate_device_placement")
def unchanged(_: Site, *operands: Any, **_attrs: Any) -> Any:
    return operands


@converts("@.shape_assertion")
def shape_assertion(
    _: Site, holds: Value, *details: Value, error_message: str, **_attrs: Any
) -> Any:
    if not known(holds):
        for index, detail in enumerate(details):
            error_message = error_message.replace(f"{{{index}}}", str(known(detail)))
        raise CompileError(error_message)
    return []
