"""Records the ATen calls that Torch's OpInfo samples make, and judges ours against eager's."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import ttweave
from ttweave.errors import Location
from ttweave.frontends.torch import operators
from ttweave.frontends.torch.arrays import to_array
from ttweave.frontends.torch.fx import record
from ttweave.frontends.torch.program import Block, Input, Kind, Node, Output, Program, Ref

aten = torch.ops.aten
DTYPES = (torch.float32, torch.bfloat16, torch.int32, torch.bool)
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
CORE = {
    operator.overload
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("aten::")
    and (operator := operators.find(f"aten.{name[6:]}" + ("" if "." in name else ".default")))
    and torch.Tag.core in operator.overload.tags
}


class Call(NamedTuple):
    op: object
    args: tuple
    kwargs: dict

    def map(self, function):
        """The call with `function` applied to each tensor."""
        return Call(self.op, *pytree.tree_map_only(torch.Tensor, function, self[1:]))

    def tensors(self):
        return [leaf for leaf in pytree.tree_leaves(self[1:]) if torch.is_tensor(leaf)]

    def eager(self):
        call = self.map(duplicate)
        return pytree.tree_leaves(call.op(*call.args, **call.kwargs))

    def __str__(self):
        brief = self.map(lambda t: f"{str(t.dtype)[6:]}{list(t.shape)}")
        return f"{self.op}{brief.args} {brief.kwargs or ''}"


def duplicate(tensor):
    """A copy with the same strides and offset."""
    memory = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().clone())
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Recorder(TorchDispatchMode):
    """Sees a composite operator whole, and then the calls that it makes."""

    def __init__(self, wanted):
        super().__init__()
        self.wanted, self.calls = wanted, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        call = Call(op, args, kwargs or {})
        if self.wanted(op) and all(map(_is_plain, call.tensors())):
            self.calls.append(call.map(lambda t: duplicate(t.detach())))
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE):
            with self:
                return op._op_dk(_COMPOSITE, *args, **call.kwargs)
        return op(*args, **call.kwargs)


_SOURCES = {aten.copy_.default, aten.dropout.default, aten.fill_.Scalar, aten.im2col.default}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _is_plain(tensor):
    dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return dense and not (tensor.is_complex() or tensor.dtype is torch.float64 or tensor.is_meta)


def calls_of(info, dtype, wanted, limit=None):
    """What the samples call going forward and, for floats, backward."""
    if dtype not in info.supported_dtypes("cpu") or info.name.startswith("jiterator"):
        return
    backward = dtype.is_floating_point and info.supports_autograd
    backward = backward and dtype in info.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = list(info.sample_inputs_func(info, "cpu", dtype, backward))
        for sample in samples[:: -(-len(samples) // limit) if limit and samples else 1]:
            with (
                torch.inference_mode(),
                Recorder(lambda op: wanted(op) or op in _SOURCES) as forward,
            ):
                info.op(sample.input, *sample.args, **sample.kwargs)
            for call in forward.calls:
                yield from (each for each in [call, *_other_overloads(call)] if wanted(each.op))
            if backward:
                yield from _gradient_calls(info, sample, wanted)


def _gradient_calls(info, sample, wanted):
    results = pytree.tree_leaves(info.op(sample.input, *sample.args, **sample.kwargs))
    results = [r for r in results if torch.is_tensor(r) and r.requires_grad and _is_plain(r)]
    gradients = [torch.randn_like(result) for result in results]
    with Recorder(lambda op: wanted(op) and "backward" in op.name()) as recorder:
        try:
            torch.autograd.backward(results, gradients)
        except RuntimeError:  # Torch has no gradient for this sample
            return []
    return recorder.calls


def _other_overloads(call):
    """The same sample for overloads that the Python API never picks by itself."""
    packet, args, kwargs = call.op.overloadpacket, call.args, call.kwargs
    name = call.op._overloadname
    if name in ("Tensor", "Tensor_mode") and hasattr(packet, name.replace("Tensor", "Scalar")):
        if len(args) == 2 and torch.is_tensor(args[1]) and args[1].numel():
            args = (args[0], args[1].flatten()[0].item())
        yield Call(getattr(packet, name.replace("Tensor", "Scalar")), args, kwargs)
    if call.op is aten.atan2.default and args[0].is_floating_point():
        yield Call(aten.atan2.out, args, {"out": torch.zeros_like(torch.atan2(*args))})
    if call.op is aten.pow.Tensor_Tensor and args[0].numel():
        yield Call(aten.pow.Scalar, (args[0].flatten()[0].item(), args[1]), {})
    if call.op is aten.pow.Tensor_Tensor and args[1].numel():
        yield Call(aten.pow.Tensor_Scalar, (args[0], args[1].flatten()[0].item()), {})
    if call.op is aten.clamp.Tensor:
        yield Call(aten.clamp.default, (args[0], -1, 2.5), {})
    if call.op is aten.copy_.default:
        yield Call(aten.copy.default, args, kwargs)
    if call.op is aten.fill_.Scalar:
        yield Call(aten.fill.Scalar, args, kwargs)
    if call.op is aten.index_put_.default:
        yield Call(aten.index_put.default, args, kwargs)
    if call.op is aten.dropout.default:
        yield Call(aten.native_dropout.default, (args[0], args[1], False), {})
    if call.op is aten._native_batch_norm_legit.default and not args[5]:
        yield Call(aten._native_batch_norm_legit_no_training.default, args[:5] + args[6:], {})
    if call.op is aten._native_batch_norm_legit.default and args[5]:
        yield Call(aten._native_batch_norm_legit.no_stats, args[:3] + args[5:], {})
    if call.op is aten.im2col.default:
        yield Call(aten.col2im.default, (call.op(*args), args[0].shape[-2:], *args[1:]), {})
    if call.op is aten.var.correction:
        unbiased = kwargs.get("correction") != 0
        yield Call(aten.var.dim, (*(*args, None)[:2], unbiased, kwargs.get("keepdim", False)), {})
    if call.op is aten.slice.Tensor or call.op is aten.permute.default:
        view = call.op(*args)
        for op in (aten.sym_numel.default, aten.sym_storage_offset.default, aten.alias.default):
            yield Call(op, (view,), {})
        yield Call(aten.sym_is_contiguous.default, (view,), {})
        yield from (Call(op, (view, -1), {}) for op in (aten.sym_size.int, aten.sym_stride.int))


def compiled(call, **options):
    """The call as a program of one node, whose tensors are all inputs."""
    block = Block()

    def declare(tensor):
        block.inputs.append(name := f"x{len(block.inputs)}")
        block.recorded[name] = record(tensor)
        return Ref(name)

    _, args, kwargs = call.map(declare)
    returns = call.op._schema.returns
    several = len(returns) != 1 or "List" in str(returns[0].type)
    names = [f"y{i}" for i in range(len(call.eager()) if returns else 0)]
    block.nodes.append(Node(Location(str(call.op)), args, kwargs, names if several else "y0"))
    block.outputs = [Ref(name) for name in names]
    inputs = [Input(name, Kind.TENSOR) for name in block.inputs]
    program = Program(block, inputs, [Output() for _ in names])
    return ttweave.compile(program, *call.tensors(), frontend="torch", **options)


def our_results(call, device="host"):
    program = compiled(call).load(device)
    given = {f"x{i}": to_array(tensor) for i, tensor in enumerate(call.tensors())}
    state = program.read_state()
    return program.run(**{name: array for name, array in given.items() if name not in state})


def _comparable(call, results):
    """Leaves out what Torch does not define."""
    name = call.op.overloadpacket.__name__
    results = [torch.as_tensor(r) if not isinstance(r, np.ndarray) else r for r in results]
    arrays = [to_array(result) for result in results]
    if "empty" in name:
        return [np.zeros_like(array) for array in arrays]
    if name in ("resize_", "resize_as_"):
        kept = np.arange(arrays[0].size).reshape(arrays[0].shape) < call.args[0].numel()
        return [np.where(kept, arrays[0], np.zeros_like(arrays[0]))]
    if "embedding_bag" in name:  # the other results are scratch space, shaped by the kernel
        return arrays[:1]
    if name == "argsort" and call.args[0].ndim and not call.kwargs.get("stable"):
        axis = (*call.args, -1)[1]
        return [
            np.take_along_axis(to_array(call.args[0]), arrays[0], axis),
            np.sort(arrays[0], axis),
        ]
    unstable = name == "sort" and not call.kwargs.get("stable")
    if (unstable or name in ("topk", "kthvalue")) and call.args[0].ndim:  # ties are open
        axis = (*call.args, -1, -1)[1 if unstable else 2]
        x = to_array(call.args[0])
        places = arrays[1] if arrays[1].ndim == x.ndim else np.expand_dims(arrays[1], axis)
        both = arrays[0].reshape(places.shape), np.take_along_axis(x, places, axis)
        if name != "topk" or (*call.args, *[True] * 4)[4]:
            return [*both, np.sort(places, axis)] if unstable else both
        return [np.sort(part.astype(np.float32), axis).astype(x.dtype) for part in both]
    return arrays


def _agrees(call, ours, theirs, dtype):
    if dtype not in TOLERANCE:
        return np.array_equal(ours, theirs, equal_nan=dtype.is_floating_point)
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    scale = 1  # a sum's error follows its largest terms, an elementwise result's only itself
    if torch.Tag.pointwise not in call.op.tags:
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
    return np.allclose(ours, theirs, TOLERANCE[dtype], TOLERANCE[dtype] * scale, equal_nan=True)


def mismatch(call, results):
    """What is wrong with our results, if anything. A float result may instead agree with Torch's
    in float64, as Torch's half-precision kernels round more often than we do."""
    expected = [result for result in call.eager() if result is not None]
    if len(results) != len(expected):
        return f"{len(results)} results, not {len(expected)}"
    pairs = zip(_comparable(call, results), _comparable(call, expected), strict=True)
    for index, (ours, theirs) in enumerate(pairs):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"result {index} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        dtype = getattr(torch, theirs.dtype.name)
        if not _agrees(call, ours, theirs, dtype):
            wide = call.map(lambda t: t.double() if t.is_floating_point() else t)
            exact = _comparable(wide, [r for r in wide.eager() if r is not None])[index]
            if not (dtype in TOLERANCE and _agrees(call, ours, exact, dtype)):
                return f"result {index} is {ours.ravel()[:6]}, not {theirs.ravel()[:6]}"
    return None


def runs_in_torch(call):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = call.eager()
    except RuntimeError, IndexError, TypeError:
        return False
    return all(_is_plain(result) for result in results if torch.is_tensor(result))
