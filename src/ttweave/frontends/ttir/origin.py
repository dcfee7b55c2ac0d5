"""Where the TTIR that Forge writes means something else than tt-mlir's, or has lost a fact."""

import re

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.errors import CompileError
from ttweave.frontends import checks
from ttweave.frontends.mlir_syntax import Function
from ttweave.frontends.ttir.converter import Converter
from ttweave.frontends.ttir.ops.pointwise import arithmetic
from ttweave.frontends.weights import FORGE_GROUPS, Weights

REMAINDER = Converter(arithmetic(checks.dividing(tt.mod)), {}, broadcasts=True)
"""Forge's has the divisor's sign and refuses an integer zero, as Torch's does. TTIR's has the
dividend's sign."""

_INVENTED_NAME = re.compile(r"^input_\d+_[a-z]|^dc\.input_tensor\.|_fork_clone\d")
_ADVICE = (
    "Save the values that Forge computed, under these two keys: s = "
    "compiled.fwd_compiled_graph_state; torch.save({"
    + ", ".join(f'"{group}": s.{group}' for group in FORGE_GROUPS)
    + "}, path). Or compile the generated module, which takes a state_dict."
)


def is_from_forge(function: Function) -> bool:
    """Forge names each result of `forward` as `<module>.output_<op>`."""
    names = [str(port.attrs.get("ttir.name")) for port in function.arguments + function.results]
    return function.name != "main" and any(".output_" in name for name in names)


def meaning_of_le(place: str) -> str:
    """Until August 2025 Forge wrote `ttir.le` for `less` too. Only the node's name can tell."""
    if found := re.match(r"less(_equal)?_\d", place):
        return "le" if found[1] else "lt"
    raise CompileError(
        "a Forge of this file's age may have written ttir.le for `less` as well as for "
        "`less_equal`. Change it to ttir.lt if the model has <, and to ttir.ge with its operands "
        "swapped if it has <="
    )


def check_folded_weights(graph: Graph, weights: Weights, *, trust_shapes: bool = False) -> None:
    """Refuses weights that may be the model's own, where Forge has already folded its constants.

    Folding keeps a parameter's name and changes its value. A matrix that is multiplied as it
    stands has usually been transposed, which no shape shows if it is square. With `trust_shapes`,
    an oblong matrix of the right shape vouches for the square ones.
    """
    given = {a.attrs["argument"].name: a for a in graph.arguments}
    given = {name: value for name, value in given.items() if name in weights}
    if weights.groups.intersection(FORGE_GROUPS) or any(map(_INVENTED_NAME.search, given)):
        return
    problem = "Forge changes parameters before it writes this file, and keeps their names"
    if weights.is_state_dict and given:
        raise CompileError(f"{weights.path} is a model's state_dict, but {problem}. {_ADVICE}")
    for name, value in given.items():
        if (shape := weights[name].shape) != value.shape and value.size > 1:
            raise CompileError(
                f"{name} in {weights.path} has shape {list(shape)}, but the model needs "
                f"{list(value.shape)}: {problem}. {_ADVICE}"
            )
    factors = {name: value.shape[-2:] for name, value in given.items() if _is_factor(value)}
    square = [name for name, (rows, columns) in factors.items() if rows == columns > 1]
    if square and not (trust_shapes and len(square) < len(factors)):
        raise CompileError(
            f"cannot tell whether {square[0]} in {weights.path} is transposed already: it is "
            f"square, and {problem}. {_ADVICE}"
        )


def _is_factor(value: Value) -> bool:
    """Whether a matrix is multiplied as it stands, but for its type and its leading axes."""
    pending = [value] if value.rank >= 2 else []
    while pending:
        for user in pending.pop().users:
            if user.op is ops.MATMUL:
                return True
            if user.op in (ops.TYPECAST, ops.RESHAPE) and user.shape[-2:] == value.shape[-2:]:
                pending.append(user)
    return False
