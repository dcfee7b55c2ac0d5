"""RNN, GRU and LSTM, unrolled over time. The inputs of all steps are projected in one product."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypedDict, Unpack

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.frontends import checks
from ttweave.frontends.onnx.converters import elementwise
from ttweave.frontends.onnx.converters.control import check_steps, element
from ttweave.frontends.onnx.registry import Floats, Strings, choose, converts, one_of

type Activation = Callable[[Value], Value]
States = Sequence[Value]

_ACTIVATIONS_BY_GATES = {1: 1, 3: 2, 4: 3}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _affine(x: Value, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


def _scaled_tanh(x: Value, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return tt.tanh(x * beta) * alpha


_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    **{
        n.lower(): (elementwise.UNARY[n], ())
        for n in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")
    },
    "affine": (_affine, ("alpha", "beta")),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
    "hardsigmoid": (elementwise.hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (elementwise.leaky_relu, ("alpha",)),
    "thresholdedrelu": (elementwise.thresholded_relu, ("alpha",)),
    "elu": (elementwise.elu, ("alpha",)),
}


class Common(TypedDict, total=False):
    """The attributes that all three ops have."""

    activation_alpha: Floats
    activation_beta: Floats
    clip: float
    direction: str
    hidden_size: int
    layout: int


class Cell(NamedTuple):
    """One direction's recurrent weights (transposed), their bias, and its activations."""

    direction: int
    weight: Value
    bias: Value | None
    activations: Sequence[Activation]
    clip: float | None

    def recur(self, hidden: Value, first: int = 0, last: int | None = None) -> Value:
        """What the hidden state adds to the gates from `first` up to `last`."""
        size = self.weight.shape[0]
        columns = (first * size, last and last * size)
        product = tt.matmul(hidden, tt.slice_axis(self.weight, 1, *columns))
        return product + tt.slice_axis(self.bias, 0, *columns) if self.bias else product

    def gate(self, activation: int, x: Value) -> Value:
        return self.activations[activation](tt.clamp(x, -self.clip, self.clip) if self.clip else x)


def _activations(names: Strings, alphas: Floats, betas: Floats) -> list[Activation]:
    """Each one takes the next of the parameters that it has."""
    supply = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[Activation] = []
    for name in names:
        function, wanted = choose("an activation", str(name).lower(), _ACTIVATIONS)
        functions.append(partial(function, **{p: supply[p].pop(0) for p in wanted if supply[p]}))
    return functions


def _unroll(
    step: Callable[[Cell, Value, States], States],
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    names: Strings,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Value, ...]:
    """Every step's hidden state, then each state's last value. The hidden state comes first."""
    x, w, r, b, lengths = operands
    activations = _activations(names, activation_alpha, activation_beta)
    backwards = choose("direction", direction, _DIRECTIONS)
    one_of("layout", layout, 0, 1)
    x = tt.transpose(x, 0, 1) if layout else x
    (steps, batch, _), (_, _, size) = x.shape, r.shape
    check_steps(steps)
    lengths = lengths and checks.index(lengths, steps + 1)
    require(hidden_size in (None, size), "hidden_size is not the weights'", hidden_size, r.type)
    require(w.shape[0] == len(backwards), "expected weights for each direction", w.type)
    each = choose("the number of gates", r.shape[1] / size, _ACTIVATIONS_BY_GATES)
    require(len(activations) >= each * len(backwards), "too few activations", len(activations))
    zeros = tt.full(x.graph, (batch, size), 0, x.dtype)
    histories, finals = [], []
    for d, backward in enumerate(backwards):
        own, recurrent = tt.split(element(b, 0, d), [w.shape[1]] * 2, 0) if b else (None, None)
        projected = tt.matmul(x, tt.transpose(element(w, 0, d)))
        projected = projected + own if own else projected
        cell = Cell(d, tt.transpose(element(r, 0, d)), recurrent, activations[d * each :], clip)
        states: States = [element(state, layout, d) if state else zeros for state in initial]
        history = {}
        for t in reversed(range(steps)) if backward else range(steps):
            new = step(cell, element(projected, 0, t), states)
            history[t] = new[0]
            if lengths:
                live = tt.reshape(lengths, (batch, 1)) > t
                history[t] = tt.where(live, new[0], 0)
                new = [tt.where(live, *pair) for pair in zip(new, states, strict=True)]
            states = new
        histories.append(tt.stack([history[t] for t in range(steps)], layout))
        finals.append(states)
    last = (tt.stack(state, layout) for state in zip(*finals, strict=True))
    return tt.stack(histories, 1 + layout), *last


@converts("RNN")
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activations: Strings = ("Tanh",) * 2,
    **common: Unpack[Common],
) -> tuple[Value, ...]:
    def step(cell: Cell, projected: Value, states: States) -> States:
        return [cell.gate(0, projected + cell.recur(states[0]))]

    return _unroll(step, (x, w, r, b, sequence_lens), [initial_h], activations, **common)


@converts("GRU")
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activations: Strings = ("Sigmoid", "Tanh") * 2,
    linear_before_reset: int = 0,
    **common: Unpack[Common],
) -> tuple[Value, ...]:
    def step(cell: Cell, projected: Value, states: States) -> States:
        hidden, size = states[0], states[0].shape[1]
        gates, candidate = tt.split(projected, [2 * size, size], 1)
        update, reset = tt.split(cell.gate(0, gates + cell.recur(hidden, 0, 2)), [size] * 2, 1)
        past = (
            reset * cell.recur(hidden, 2) if linear_before_reset else cell.recur(reset * hidden, 2)
        )
        return [(1 - update) * cell.gate(1, candidate + past) + update * hidden]

    return _unroll(step, (x, w, r, b, sequence_lens), [initial_h], activations, **common)


@converts("LSTM")
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activations: Strings = ("Sigmoid", "Tanh", "Tanh") * 2,
    input_forget: int = 0,
    **common: Unpack[Common],
) -> tuple[Value, ...]:
    def step(cell: Cell, projected: Value, states: States) -> States:
        (hidden, memory), size = states, states[0].shape[1]
        gates = tt.split(projected + cell.recur(hidden), [size] * 4, 1)

        def gate(which: int, seen: Value) -> Value:
            if not peepholes:
                return cell.gate(0, gates[which])
            peephole = tt.split(element(peepholes, 0, cell.direction), [size] * 3, 0)[which]
            return cell.gate(0, gates[which] + peephole * seen)

        admit = gate(0, memory)
        keep = 1 - admit if input_forget else gate(2, memory)
        memory = keep * memory + admit * cell.gate(1, gates[3])
        return [gate(1, memory) * cell.activations[2](memory), memory]

    operands, initial = (x, w, r, b, sequence_lens), [initial_h, initial_c]
    return _unroll(step, operands, initial, activations, **common)
